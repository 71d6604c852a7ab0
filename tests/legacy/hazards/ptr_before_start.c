/* The only references point one element before their blocks, as for 1-based arrays. */
#include "hazard.h"

static volatile uintptr_t slot[N];
int main(void) {
  for (int i = 0; i < N; i++) {
    slot[i] = (uintptr_t)make(i) - 8;
    make(0); /* a leaked neighbour */
  }
  churn();
  for (int i = 0; i < N; i++) CHECK(intact((void*)(slot[i] + 8), i));
}
