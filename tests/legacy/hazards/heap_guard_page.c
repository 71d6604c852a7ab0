/* A page inside a live malloc block is made inaccessible, as a guard. */
#include <sys/mman.h>
#include "hazard.h"

static char* volatile block;
int main(void) {
  block = malloc(1 << 16);
  CHECK(block);
  char* guard = (char*)(((uintptr_t)block + 4095) & ~(uintptr_t)4095);
  void** slot = (void**)(guard + 4096);
  CHECK(!mprotect(guard, 4096, PROT_NONE));
  for (int i = 0; i < N; i++) slot[i] = make(i);
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(slot[i], i));
  CHECK(!mprotect(guard, 4096, PROT_READ | PROT_WRITE));
  free(block);
}
