/* Forks while another thread allocates; the child allocates and starts a thread. Then forks under a rain
   of signals whose handler allocates. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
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
static atomic_int ticks;
static void allocate(int signal) {
  for (int i = 0; i < 4; i++) __asm__ volatile("" : : "r"(malloc(30000)) : "memory");
  ticks += signal == SIGALRM;
}
HELPER int blocks_alarm(void) {
  sigset_t mask;
  return sigprocmask(SIG_BLOCK, 0, &mask) || sigismember(&mask, SIGALRM);
}
HELPER void fork_under_signals(void) {
  CHECK(signal(SIGALRM, allocate) != SIG_ERR);
  CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, 0));
  while (ticks < 300) {
    int status;
    pid_t child = fork();
    if (!child) _exit(blocks_alarm());
    CHECK(waitpid(child, &status, 0) == child && status == 0 && !blocks_alarm());
  }
  CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, 0));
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
  fork_under_signals();
}
