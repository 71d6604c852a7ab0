/* The only references carry a tag in their top 16 bits, as in NaN boxing. */
#include "hazard.h"

static volatile uintptr_t slot[N];
int main(void) {
  for (int i = 0; i < N; i++) slot[i] = (uintptr_t)make(i) | (uintptr_t)0xFFFA << 48;
  churn();
  for (int i = 0; i < N; i++) CHECK(intact((void*)(slot[i] << 16 >> 16), i));
}
