/* References live in a 2 GB mapping of which one page is used; the rest must stay untouched. */
#include <sys/mman.h>
#include "hazard.h"

int main(void) {
  size_t bytes = (size_t)2 << 30, resident = 0;
  char* m = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(m != MAP_FAILED);
  void** slot = (void**)(m + bytes / 2);
  for (int i = 0; i < N; i++) slot[i] = make(i);
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(slot[i], i));
  static unsigned char page[((size_t)2 << 30) / 4096];
  CHECK(!mincore(m, bytes, page));
  for (size_t i = 0; i < sizeof page; i++) resident += page[i] & 1;
  CHECK(resident < sizeof page / 16);
}
