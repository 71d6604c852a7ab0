/* The program has an allocator and a collector of its own, which stops a thread with signals while that allocates. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include "hazard.h"

static sem_t answered;
static atomic_int suspended, stop;
static atomic_long progress;
static void** arena;
static void on_resume(int signal) { (void)signal; }
static void on_suspend(int signal) {
  sigset_t others;
  sigfillset(&others);
  sigdelset(&others, SIGXCPU);
  CHECK(signal == SIGPWR && !sem_post(&answered));
  while (suspended) sigsuspend(&others);
  CHECK(!sem_post(&answered));
}
static void* body(void* arg) {
  for (; !stop; progress++) {
    void** slot = &arena[progress % N];
    CHECK(!*slot || intact(*slot, (int)(progress % N)));
    *slot = make((int)(progress % N));
  }
  return arg;
}
int main(void) {
  pthread_t t;
  struct sigaction action = {.sa_handler = on_suspend, .sa_flags = SA_RESTART};
  arena = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(!sem_init(&answered, 0, 0) && !sigfillset(&action.sa_mask) && !sigaction(SIGPWR, &action, 0));
  CHECK(signal(SIGXCPU, on_resume) != SIG_ERR && !pthread_create(&t, 0, body, 0));
  for (int round = 0; round < 200; round++) {
    suspended = 1;
    CHECK(!pthread_kill(t, SIGPWR) && !sem_wait(&answered));
    long seen = progress;
    if (round % 50 == 0) churn();
    CHECK(progress == seen);
    suspended = 0;
    CHECK(!pthread_kill(t, SIGXCPU) && !sem_wait(&answered));
    usleep(200);
  }
  stop = 1;
  CHECK(!pthread_join(t, 0));
}
