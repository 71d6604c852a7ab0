/* A thread is stopped on a fiber that has no room for a signal frame, and sees no alternate stack but its own. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <ucontext.h>
#include "hazard.h"

static struct { unsigned char below[16384], stack[512]; } memory __attribute__((aligned(16)));
static ucontext_t scheduler, fiber;
static atomic_int stage;
static void spin(void) {
  for (stage = 1; stage != 2;) {
  }
}
static void* body(void* arg) {
  static char own[1 << 16];
  stack_t seen;
  CHECK(!sigaltstack(&(stack_t){.ss_sp = own, .ss_size = sizeof own}, &seen));
  CHECK(seen.ss_flags == SS_DISABLE && !seen.ss_sp && !seen.ss_size);
  CHECK(!sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, &seen) && seen.ss_sp == own && seen.ss_size == sizeof own);
  CHECK(!getcontext(&fiber));
  fiber.uc_stack = (stack_t){.ss_sp = memory.stack, .ss_size = sizeof memory.stack};
  fiber.uc_link = &scheduler;
  makecontext(&fiber, spin, 0);
  CHECK(!swapcontext(&scheduler, &fiber));
  CHECK(!sigaltstack(0, &seen) && seen.ss_flags == SS_DISABLE);
  return arg;
}
int main(void) {
  pthread_t t;
  CHECK(!pthread_create(&t, 0, body, 0));
  while (stage != 1) usleep(1000);
  churn();
  stage = 2;
  CHECK(!pthread_join(t, 0));
  for (size_t i = 0; i < sizeof memory.below; i++) CHECK(memory.below[i] == 0);
}
