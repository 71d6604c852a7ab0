/* The only references point one past the end of their blocks. */
#include "hazard.h"

static volatile uintptr_t slot[N];
int main(void) {
  for (int i = 0; i < N; i++) slot[i] = (uintptr_t)make(i) + SIZE;
  churn();
  for (int i = 0; i < N; i++) CHECK(intact((void*)(slot[i] - SIZE), i));
}
