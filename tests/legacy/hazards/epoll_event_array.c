/* The only references sit in an array of struct epoll_event, which is packed on x86-64. */
#include <sys/epoll.h>
#include "hazard.h"

static volatile struct epoll_event ready[N];
int main(void) {
  for (int i = 0; i < N; i++) ready[i].data.ptr = make(i);
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(ready[i].data.ptr, i));
}
