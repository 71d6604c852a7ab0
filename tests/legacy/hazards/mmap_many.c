/* References are spread over 12,000 separate mappings. */
#include <sys/mman.h>
#include "hazard.h"

enum { MAPS = 12000 };
int main(void) {
  char* m = mmap(0, (size_t)MAPS * 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(m != MAP_FAILED);
  for (int i = 0; i < MAPS; i++) {
    CHECK(!mprotect(m + (size_t)i * 8192, 4096, PROT_READ | PROT_WRITE));
    *(void**)(m + (size_t)i * 8192) = make(i);
  }
  churn();
  for (int i = 0; i < MAPS; i++) CHECK(intact(*(void**)(m + (size_t)i * 8192), i));
}
