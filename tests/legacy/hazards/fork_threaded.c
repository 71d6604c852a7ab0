/* Forks while another thread allocates; the child allocates and starts a thread. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include "hazard.h"

HELPER void hold_and_churn(void) {
  void* volatile mine[N];
  for (int i = 0; i < N; i++) mine[i] = make(i);
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(mine[i], i));
}
static atomic_int stop;
static void* noise(void* arg) {
  while (!stop) {
    void* volatile p = make(0);
    free(p);
  }
  return arg;
}
static void* body(void* arg) {
  hold_and_churn();
  return arg;
}
int main(void) {
  pthread_t t;
  CHECK(!pthread_create(&t, 0, noise, 0));
  for (int i = 0; i < 3; i++) {
    int status;
    usleep(5000);
    pid_t child = fork();
    CHECK(child >= 0);
    if (!child) {
      hold_and_churn();
      CHECK(!pthread_create(&t, 0, body, 0) && !pthread_join(t, 0));
      _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
  stop = 1;
  CHECK(!pthread_join(t, 0));
}
