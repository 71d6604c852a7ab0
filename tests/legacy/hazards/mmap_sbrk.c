/* The only references are in memory from sbrk, and in a mapping that was then made read-only. */
#include <sys/mman.h>
#include "hazard.h"

HELPER void fill(void** slots) {
  for (int i = 0; i < N; i++) slots[i] = make(i);
}
int main(void) {
  void **grown = sbrk(4096), **sealed = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(grown != (void*)-1 && sealed != MAP_FAILED);
  fill(grown);
  fill(sealed);
  CHECK(!mprotect(sealed, 4096, PROT_READ));
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(grown[i], i) && intact(sealed[i], i));
}
