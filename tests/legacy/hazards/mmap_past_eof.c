/* References live in a writable file mapping that is longer than its file. */
#include <sys/mman.h>
#include "hazard.h"

int main(void) {
  int fd = memfd_create("table", 0);
  CHECK(fd >= 0 && !ftruncate(fd, 4096));
  void** slot = mmap(0, 1 << 20, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  CHECK(slot != MAP_FAILED);
  for (int i = 0; i < N; i++) slot[i] = make(i);
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(slot[i], i));
}
