/* Resets, ignores, handles and blocks every signal, through libc and around it, and reads back what it set. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include "hazard.h"

static atomic_int stage, unexpected;
static void plain(int signal) { unexpected = signal; }
static void detailed(int signal, siginfo_t* info, void* context) { unexpected = info && context ? signal : -1; }
static void* spin(void* arg) {
  void* volatile mine[N];
  const uint64_t all = -1;
  CHECK(!syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof all));
  for (int i = 0; i < N; i++) mine[i] = make(i);
  for (stage = 1; stage != 2;) {
  }
  for (int i = 0; i < N; i++) CHECK(intact(mine[i], i));
  return arg;
}
HELPER void churn_and_reclaim(void) {
  reclaimed = 0;
  explicit_bzero((void*)leaked_before, sizeof leaked_before);
  churn();
  require_reclaim();
}
int main(void) {
  pthread_t t;
  struct sigaction old;
  CHECK(!pthread_create(&t, 0, spin, 0));
  while (stage != 1) usleep(1000);
  churn_and_reclaim();
  for (int s = 1; s < NSIG; s++) syscall(SYS_rt_sigaction, s, (long[4]){0}, NULL, 8);
  churn_and_reclaim();
  for (int s = 1; s < NSIG; s++) {
    if (signal(s, plain) == SIG_ERR) continue;
    struct sigaction action = {.sa_sigaction = detailed, .sa_flags = SA_SIGINFO | SA_RESETHAND};
    CHECK(!sigaction(s, &action, &old) && old.sa_handler == plain && !(old.sa_flags & SA_SIGINFO));
    CHECK(!sigaction(s, 0, &old) && old.sa_sigaction == detailed && (old.sa_flags & SA_RESETHAND));
  }
  churn_and_reclaim();
  CHECK(!unexpected && !raise(SIGUSR2) && unexpected == SIGUSR2 && signal(SIGUSR2, SIG_IGN) == SIG_DFL);
  for (int s = 1; s < NSIG; s++) signal(s, SIG_IGN);
  churn_and_reclaim();
  stage = 2;
  CHECK(!pthread_join(t, 0));
}
