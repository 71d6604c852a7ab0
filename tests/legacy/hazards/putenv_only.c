/* The only references are entries of the original environment array, replaced with putenv. */
#include "hazard.h"

extern char** environ;
HELPER void replace_first(void) {
  char* entry;
  CHECK(asprintf(&entry, "%.*s=%080d", (int)strcspn(environ[0], "="), environ[0], 7) > 0 && !putenv(entry));
}
int main(void) {
  char name[256], want[100];
  if (!environ[0]) return 0;
  snprintf(name, sizeof name, "%.*s", (int)strcspn(environ[0], "="), environ[0]);
  snprintf(want, sizeof want, "%080d", 7);
  replace_first();
  churn();
  CHECK(getenv(name) && !strcmp(getenv(name), want));
}
