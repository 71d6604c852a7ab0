/* Blocks from each aligned allocation call hold references, and can be resized and freed. */
#include <malloc.h>
#include "hazard.h"

int main(void) {
  void* first;
  CHECK(!posix_memalign(&first, 64, 1024));
  void** table[] = {first, aligned_alloc(256, 1024), memalign(8192, 1024), valloc(1024), pvalloc(1024)};
  const size_t alignment[] = {64, 256, 8192, 4096, 4096};
  for (int t = 0; t < 5; t++) {
    CHECK(table[t] && (uintptr_t)table[t] % alignment[t] == 0);
    for (int i = 0; i < N; i++) table[t][i] = make(i);
  }
  churn();
  for (int t = 0; t < 5; t++) {
    CHECK(table[t] = reallocarray(table[t], 1000, sizeof(void*)));
    for (int i = 0; i < N; i++) CHECK(intact(table[t][i], i));
    free(table[t]);
  }
}
