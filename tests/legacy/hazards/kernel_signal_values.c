/* The only references are the values of queued signals, timers and asynchronous reads. */
#include <aio.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include "hazard.h"

static timer_t timers[N];
static struct aiocb requests[N];
static char bytes[N];
HELPER struct sigevent event(void) {
  return (struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN, .sigev_value.sival_ptr = make(6)};
}
HELPER void post(int i, int zero) {
  struct sigevent e = event();
  CHECK(!sigqueue(getpid(), SIGRTMIN, event().sigev_value));
  CHECK(!pthread_sigqueue(pthread_self(), SIGRTMIN, event().sigev_value));
  CHECK(!timer_create(CLOCK_MONOTONIC, &e, &timers[i]));
  requests[i] = (struct aiocb){.aio_fildes = zero, .aio_buf = &bytes[i], .aio_nbytes = 1, .aio_sigevent = event()};
  CHECK(!aio_read(&requests[i]));
  while (aio_error(&requests[i])) usleep(100);
  CHECK(aio_return(&requests[i]) == 1);
  explicit_bzero(&requests[i], sizeof requests[i]);
}
int main(void) {
  sigset_t set;
  siginfo_t info;
  int zero = open("/dev/zero", O_RDONLY);
  CHECK(!sigemptyset(&set) && !sigaddset(&set, SIGRTMIN) && !sigprocmask(SIG_BLOCK, &set, 0));
  for (int i = 0; i < N; i++) post(i, zero);
  /* Long enough for values to lapse, were their signals not pending. */
  for (int round = 0; round < 3; round++) {
    churn();
    if (round < 2) usleep(510000);
  }
  for (int i = 0; i < N; i++) CHECK(!timer_settime(timers[i], 0, &(struct itimerspec){.it_value.tv_nsec = 1}, 0));
  for (int i = 0; i < 4 * N; i++) CHECK(sigwaitinfo(&set, &info) == SIGRTMIN && intact(info.si_ptr, 6));
}
