/* The only references are libc's, to what setenv copied, and `environ`, to an array of the program's. */
#include "hazard.h"

static char name[16], value[128];
HELPER void describe(int i) {
  snprintf(name, sizeof name, "NAME%d", i);
  snprintf(value, sizeof value, "%080d", i);
}
HELPER void replace(void) {
  char** list = calloc(N + 1, sizeof *list);
  for (int i = 0; i < N; i++) {
    describe(i);
    CHECK(asprintf(&list[i], "%s=%s", name, value) > 0);
  }
  environ = list;
}
HELPER void check(int count) {
  churn();
  for (int i = 0; i < count; i++) {
    describe(i);
    CHECK(getenv(name) && !strcmp(getenv(name), value));
  }
}
int main(void) {
  char** original = environ;
  replace();
  check(N);
  for (int i = N; i < 2 * N; i++) {
    describe(i);
    CHECK(!setenv(name, value, 1));
  }
  check(2 * N);
  environ = original;
}
