/* Epoll registrations outlive the descriptors that they were made with, among many that really end. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include "hazard.h"

HELPER void watch(int ep, int survives) {
  int fd = eventfd(1, 0);
  struct epoll_event e = {.events = EPOLLIN, .data.ptr = make(4)};
  CHECK(!epoll_ctl(ep, EPOLL_CTL_ADD, fd, &e));
  e.data.ptr = make(5);
  CHECK(!syscall(SYS_epoll_ctl, ep, EPOLL_CTL_MOD, fd, &e));
  if (survives) CHECK(dup(fd) >= 0);
  CHECK(!close(fd));
}
int main(void) {
  int first = epoll_create1(0);
  for (int i = 0; i < 20 * N; i++) watch(first, i % 20 == 0);
  int ep = dup(first);
  CHECK(!close(first));
  churn();
  struct epoll_event e[2 * N];
  CHECK(epoll_wait(ep, e, 2 * N, 1000) == N);
  for (int i = 0; i < N; i++) CHECK(intact(e[i].data.ptr, 5));
}
