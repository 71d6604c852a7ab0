/* A program with no signal handlers must never see EINTR or a short sleep. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <time.h>
#include "hazard.h"

static const char* const name[] = {"nanosleep",  "sleep",         "poll", "select",
                                   "epoll_wait", "sem_timedwait", "recv", "read"};
enum { CALLS = sizeof name / sizeof *name };
static atomic_int failures, started;
static int wake[2];
static void* body(void* arg) {
  int which = (int)(intptr_t)arg, bad = 0, pair[2];
  struct timespec until;
  sem_t never;
  char c;
  CHECK(!sem_init(&never, 0, 0) && !socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
  CHECK(!setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){1, 0}, sizeof(struct timeval)));
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_sec++;
  started++;
  switch (which) {
    case 0:
      bad = nanosleep(&(struct timespec){1, 0}, 0);
      break;
    case 1:
      bad = sleep(2) != 0;
      break;
    case 2:
      bad = poll(0, 0, 1000);
      break;
    case 3:
      bad = select(0, 0, 0, 0, &(struct timeval){1, 0});
      break;
    case 4:
      bad = epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 1000);
      break;
    case 5:
      bad = sem_timedwait(&never, &until) && errno != ETIMEDOUT;
      break;
    case 6:
      bad = recv(pair[0], &c, 1, 0) < 0 && errno != EAGAIN;
      break;
    case 7:
      bad = read(wake[0], &c, 1) != 1;
      break;
  }
  if (bad) {
    fprintf(stderr, "%s interrupted\n", name[which]);
    failures++;
  }
  return 0;
}
int main(void) {
  pthread_t t[CALLS];
  CHECK(!pipe(wake));
  for (intptr_t i = 0; i < CALLS; i++) CHECK(!pthread_create(&t[i], 0, body, (void*)i));
  while (started < CALLS) usleep(1000);
  usleep(20000);
  for (int i = 0; i < 4; i++) churn();
  CHECK(write(wake[1], "x", 1) == 1);
  for (int i = 0; i < CALLS; i++) CHECK(!pthread_join(t[i], 0));
  return failures != 0;
}
