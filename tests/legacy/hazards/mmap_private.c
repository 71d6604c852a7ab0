/* The only references live in an anonymous mapping, between guard pages. */
#include <sys/mman.h>
#include "hazard.h"

int main(void) {
  char* m = mmap(0, 3 * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(m != MAP_FAILED && !mprotect(m + 4096, 4096, PROT_READ | PROT_WRITE));
  void** slot = (void**)(m + 4096);
  for (int i = 0; i < N; i++) slot[i] = make(i);
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(slot[i], i));
}
