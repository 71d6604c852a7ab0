/* Uses every byte that malloc_usable_size reports, with a reference in the last word. */
#include <malloc.h>
#include "hazard.h"

static void** table[N];
int main(void) {
  for (int i = 0; i < N; i++) {
    size_t asked = 8 + (size_t)i * i * 8;
    CHECK(table[i] = malloc(asked));
    size_t usable = malloc_usable_size(table[i]);
    CHECK(usable >= asked && usable <= 2 * asked + 4096);
    table[i][usable / 8 - 1] = make(i);
  }
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(table[i][malloc_usable_size(table[i]) / 8 - 1], i));
}
