/* A handler that asked for an alternate stack holds references, with and without the program having supplied one. */
#include <pthread.h>
#include <signal.h>
#include "hazard.h"

static void* other(void* arg) {
  churn();
  return arg;
}
static void handler(int signal) {
  void* volatile mine[N];
  pthread_t t;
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
int main(void) {
  char local[1 << 17];
  CHECK(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0));
  hold_and_raise();
  CHECK(!sigaltstack(&(stack_t){.ss_sp = malloc(sizeof local), .ss_size = sizeof local}, 0));
  hold_and_raise();
  CHECK(!sigaltstack(&(stack_t){.ss_sp = local, .ss_size = sizeof local}, 0));
  hold_and_raise();
  CHECK(!sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, 0));
}
