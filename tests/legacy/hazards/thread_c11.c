/* A thread made with thrd_create allocates alongside the main thread. */
#include <threads.h>
#include "hazard.h"

HELPER void hold_and_churn(void) {
  void* volatile mine[N];
  for (int i = 0; i < N; i++) mine[i] = make(i);
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(mine[i], i));
}
static int body(void* arg) {
  hold_and_churn();
  return arg != 0;
}
int main(void) {
  thrd_t t;
  CHECK(thrd_create(&t, body, 0) == thrd_success);
  hold_and_churn();
  CHECK(thrd_join(t, 0) == thrd_success);
}
