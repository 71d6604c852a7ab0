/* The only references sit at odd offsets in packed records. */
#include "hazard.h"

static volatile struct __attribute__((packed)) {
  char kind;
  void* p;
} record[N];
int main(void) {
  for (int i = 0; i < N; i++) record[i].p = make(i);
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(record[i].p, i));
}
