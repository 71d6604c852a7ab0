/* A handler that asked for an alternate stack holds references, with and without the program having supplied one. */
#undef _FORTIFY_SOURCE
#define _FORTIFY_SOURCE 2
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include "hazard.h"

static void* other(void* arg) {
  churn();
  return arg;
}
static void handler(int signal) {
  void* volatile mine[N];
  pthread_t t;
  stack_t s;
  CHECK(!sigaltstack(0, &s));
  if (s.ss_size) CHECK(s.ss_flags == SS_ONSTACK && (uintptr_t)&s - (uintptr_t)s.ss_sp < s.ss_size);
  if (s.ss_size) CHECK(sigaltstack(&s, 0) && errno == EPERM);
  for (int i = 0; i < N; i++) mine[i] = make(i + signal);
  churn();
  CHECK(!pthread_create(&t, 0, other, 0) && !pthread_join(t, 0));
  for (int i = 0; i < N; i++) CHECK(intact(mine[i], i + signal));
}
HELPER void hold_and_raise(void) {
  void* volatile mine[N];
  for (int i = 0; i < N; i++) mine[i] = make(i);
  CHECK(!raise(SIGUSR1));
  for (int i = 0; i < N; i++) CHECK(intact(mine[i], i));
}
static sigjmp_buf place;
static void jump(int signal) { siglongjmp(place, signal); }
/* A fortified jump to a lower address is refused unless the kernel says that it starts on the alternate stack. */
HELPER void jump_down(void) {
  CHECK(!sigaction(SIGUSR2, &(struct sigaction){.sa_handler = jump, .sa_flags = SA_ONSTACK}, 0));
  if (!sigsetjmp(place, 1)) CHECK(raise(SIGUSR2) && 0);
}
int main(void) {
  char local[1 << 17];
  CHECK(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0));
  hold_and_raise();
  CHECK(!sigaltstack(&(stack_t){.ss_sp = malloc(sizeof local), .ss_size = sizeof local}, 0));
  hold_and_raise();
  CHECK(!sigaltstack(&(stack_t){.ss_sp = local, .ss_size = sizeof local}, 0));
  hold_and_raise();
  jump_down();
  jump_down();
  CHECK(!sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, 0));
}
