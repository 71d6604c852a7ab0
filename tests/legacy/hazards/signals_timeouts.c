/* Timed calls last their whole time and then end, whether libc exports them, makes them itself, or is not involved. */
#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <threads.h>
#include "hazard.h"

int __poll_chk(struct pollfd*, nfds_t, int, size_t);
int __nanosleep(const struct timespec*, struct timespec*);
int __poll(struct pollfd*, nfds_t, int);
int __select(int, fd_set*, fd_set*, fd_set*, struct timeval*);

enum { CALLS = 22, FIRST_BARE = 16, MS = 200 };
static atomic_int left = CALLS;
static volatile pid_t ids[CALLS];

HELPER int times_out(int which) {
  struct timespec span = {0, MS * 1000000}, rest;
  struct timeval coarse = {0, MS * 1000};
  struct epoll_event event;
  int pair[2], word = 0, ep = epoll_create1(0);
  sigset_t none;
  sigemptyset(&none);
  CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair) &&
        !setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &coarse, sizeof coarse));
  ids[which] = gettid();
  switch (which) {
    case 0:
      return !usleep(MS * 1000);
    case 1:
      return !clock_nanosleep(CLOCK_MONOTONIC, 0, &span, 0);
    case 2:
      return !thrd_sleep(&span, 0);
    case 3:
      return !ppoll(0, 0, &span, &none);
    case 4:
      return !pselect(0, 0, 0, 0, &span, &none);
    case 5:
      return !epoll_pwait(ep, &event, 1, MS, &none);
    case 6:
      return !__poll_chk(0, 0, MS, 0);
    case 7:
      return sigtimedwait(&none, 0, &span) < 0 && errno == EAGAIN;
    case 8:
      return recvmsg(pair[0], &(struct msghdr){.msg_iov = &(struct iovec){&word, 1}, .msg_iovlen = 1}, 0) < 0 &&
             errno == EAGAIN;
    case 9:
      return syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &span) < 0 && errno == ETIMEDOUT;
    case 10:
      return !syscall(SYS_nanosleep, &span, NULL);
    /* libc's own names for its calls. */
    case 11:
      return !__nanosleep(&span, 0);
    case 12:
      return !__nanosleep(&span, &rest);
    case 13:
      return !__poll(0, 0, MS);
    case 14:
      return !__select(0, 0, 0, 0, &coarse);
    case 15:
      return fgetc(fdopen(pair[0], "r")) == EOF && errno == EAGAIN;
    case 16:
      return !bare_syscall(SYS_nanosleep, (long)&span, 0, 0, 0);
    case 17:
      return !bare_syscall(SYS_poll, 0, 0, MS, 0);
    case 18:
      return !bare_syscall(SYS_epoll_wait, ep, (long)&event, 1, MS);
    case 19:
      return bare_syscall(SYS_futex, (long)&word, FUTEX_WAIT_PRIVATE, 0, (long)&span) == -ETIMEDOUT;
    case 20:
      return bare_syscall(SYS_rt_sigtimedwait, (long)&none, 0, (long)&span, 8) == -EAGAIN;
    default:
      return bare_syscall(SYS_read, pair[0], (long)&word, 1, 0) == -EAGAIN;
  }
}
static void* body(void* arg) {
  int which = (int)(intptr_t)arg;
  long start = milliseconds();
  int good = times_out(which);
  long took = milliseconds() - start;
  /* The kernel counts a socket's timeout in ticks. */
  if (!good || took < MS - 10) fprintf(stderr, "call %d: errno %d after %ld ms\n", which, errno, took);
  CHECK(good && took >= MS - 10);
  for (left--; left;) usleep(1000);
  return 0;
}
int main(void) {
  pthread_t t;
  for (intptr_t i = 0; i < CALLS; i++) CHECK(!pthread_create(&t, 0, body, (void*)i));
  await_sleepers(ids + FIRST_BARE, CALLS - FIRST_BARE);
  while (left) churn();
}
