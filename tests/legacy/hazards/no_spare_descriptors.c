/* Allocates while the process cannot open any more files. */
#include <sys/resource.h>
#include "hazard.h"

static void* volatile slot[N];
int main(void) {
  for (int i = 0; i < N; i++) slot[i] = make(i);
  CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){16, 16}));
  while (dup(2) >= 0) {
  }
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(slot[i], i));
}
