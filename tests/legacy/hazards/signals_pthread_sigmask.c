/* A thread blocks every signal with pthread_sigmask. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include "hazard.h"

static atomic_int stage;
static void* body(void* arg) {
  sigset_t all;
  sigfillset(&all);
  CHECK(!pthread_sigmask(SIG_BLOCK, &all, 0));
  void* volatile mine[N];
  for (int i = 0; i < N; i++) mine[i] = make(i);
  stage = 1;
  while (stage != 2) usleep(1000);
  for (int i = 0; i < N; i++) CHECK(intact(mine[i], i));
  return arg;
}
int main(void) {
  pthread_t t;
  CHECK(!pthread_create(&t, 0, body, 0));
  while (stage != 1) usleep(1000);
  usleep(20000);
  churn();
  stage = 2;
  CHECK(!pthread_join(t, 0));
}
