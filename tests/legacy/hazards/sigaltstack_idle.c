/* Only the kernel refers to a malloc'd alternate stack, which must not be handed out again. Pauses must not write
   to one either: threads may share it, or it may be gone. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include "hazard.h"

enum { STACK = 1 << 16 };
HELPER void install(void) {
  stack_t s = {.ss_sp = malloc(STACK), .ss_size = STACK};
  CHECK(s.ss_sp);
  memset(s.ss_sp, 0x77, STACK);
  CHECK(!sigaltstack(&s, 0));
}
static atomic_int spinning, stop;
static void* spin_with(void* stack) {
  CHECK(!sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = STACK}, 0));
  CHECK(!raise(SIGUSR1));
  for (++spinning; !stop;) sched_yield();
  return stack;
}
static void ignore(int signal) { (void)signal; }
HELPER void share_and_lose(void) {
  pthread_t threads[2];
  char* shared = mmap(0, STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_ONSTACK}, 0));
  for (int i = 0; i < 2; i++) {
    CHECK(!pthread_create(&threads[i], 0, spin_with, shared));
    while (spinning == i) usleep(100);
  }
  CHECK(!mprotect(shared, STACK, PROT_NONE));
  churn();
  stop = 1;
  for (int i = 0; i < 2; i++) CHECK(!pthread_join(threads[i], 0));
}
int main(void) {
  stack_t s;
  install();
  churn();
  for (int i = 0; i < 200; i++) {
    void* p = malloc(STACK);
    CHECK(p);
    memset(p, 0xEE, STACK);
    __asm__ volatile("" : : "r"(p) : "memory");
  }
  CHECK(!sigaltstack(0, &s));
  for (int i = 0; i < STACK; i++) CHECK(((unsigned char*)s.ss_sp)[i] == 0x77);
  share_and_lose();
}
