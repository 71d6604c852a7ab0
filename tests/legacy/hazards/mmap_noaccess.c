/* The only references live in a mapping that is inaccessible for a while. */
#include <sys/mman.h>
#include "hazard.h"

int main(void) {
  void** slot = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(slot != MAP_FAILED);
  for (int i = 0; i < N; i++) slot[i] = make(i);
  CHECK(!mprotect(slot, 4096, PROT_NONE));
  churn();
  CHECK(!mprotect(slot, 4096, PROT_READ));
  for (int i = 0; i < N; i++) CHECK(intact(slot[i], i));
}
