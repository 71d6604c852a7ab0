/* The only references are the data.ptr values of epoll registrations. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include "hazard.h"

HELPER void watch(int ep) {
  struct epoll_event e = {.events = EPOLLIN, .data.ptr = make(5)};
  CHECK(!epoll_ctl(ep, EPOLL_CTL_ADD, eventfd(1, 0), &e));
}
int main(void) {
  int ep = epoll_create1(0);
  for (int i = 0; i < N; i++) watch(ep);
  churn();
  struct epoll_event e[N];
  CHECK(epoll_wait(ep, e, N, 1000) == N);
  for (int i = 0; i < N; i++) CHECK(intact(e[i].data.ptr, 5));
}
