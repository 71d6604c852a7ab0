/* The only references are the arguments of exit handlers, which themselves allocate. */
#include "hazard.h"

int __cxa_atexit(void (*)(void*), void*, void*);
int __cxa_thread_atexit_impl(void (*)(void*), void*, void*);
extern void* __dso_handle;

static int calls;
static void check(void* block) {
  if (calls++ % N == 0) churn();
  CHECK(intact(block, 3));
}
static void check_with_status(int status, void* block) {
  CHECK(status == 0);
  check(block);
}
static void last(void) { CHECK(calls == 3 * N); }
HELPER void add(void) {
  CHECK(!on_exit(check_with_status, make(3)) && !__cxa_atexit(check, make(3), 0));
  CHECK(!__cxa_thread_atexit_impl(check, make(3), &__dso_handle));
}
int main(void) {
  CHECK(!atexit(last));
  for (int i = 0; i < N; i++) add();
  churn();
}
