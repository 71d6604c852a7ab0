/* Failed allocations set ENOMEM; free leaves errno alone. */
#include <errno.h>
#include "hazard.h"

int main(void) {
  volatile size_t huge = SIZE_MAX / 2;
  void* volatile p = make(1), * volatile q;
  void (*volatile release)(void*) = free;
  errno = 0;
  CHECK(!(q = malloc(huge)) && errno == ENOMEM);
  errno = 0;
  CHECK(!(q = calloc(huge, 4)) && errno == ENOMEM);
  errno = 0;
  CHECK(!(q = realloc(p, huge)) && errno == ENOMEM);
  churn();
  CHECK(intact(p, 1));
  errno = EDOM;
  release(p);
  CHECK(errno == EDOM);
}
