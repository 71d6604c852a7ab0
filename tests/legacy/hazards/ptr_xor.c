/* The only references are stored XORed with a key. */
#include "hazard.h"

static volatile uintptr_t slot[N];
int main(void) {
  for (int i = 0; i < N; i++) slot[i] = (uintptr_t)make(i) ^ 0x5DEECE66D1234567u;
  churn();
  for (int i = 0; i < N; i++) CHECK(intact((void*)(slot[i] ^ 0x5DEECE66D1234567u), i));
}
