/* The only references are in flight in a pipe. */
#include "hazard.h"

HELPER void post(int fd, int id) {
  void* p = make(id);
  CHECK(write(fd, &p, sizeof p) == sizeof p);
}
int main(void) {
  int fd[2];
  CHECK(!pipe(fd));
  for (int i = 0; i < N; i++) post(fd[1], i);
  churn();
  for (int i = 0; i < N; i++) {
    void* p;
    CHECK(read(fd[0], &p, sizeof p) == sizeof p && intact(p, i));
    free(p);
  }
}
