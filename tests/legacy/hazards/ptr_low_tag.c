/* The only references carry a tag in their low bits. */
#include "hazard.h"

static volatile uintptr_t slot[N];
int main(void) {
  for (int i = 0; i < N; i++) slot[i] = (uintptr_t)make(i) | 5;
  churn();
  for (int i = 0; i < N; i++) CHECK(intact((void*)(slot[i] & ~(uintptr_t)7), i));
}
