/* A one-thread program with a large heap makes calls that the kernel refuses to a process with threads. */
#include <errno.h>
#include <sched.h>
#include <sys/syscall.h>
#include "hazard.h"

int main(void) {
  if (unshare(CLONE_THREAD)) skip("the kernel refuses unshare");
  grow_heap();
  int threads = count_threads();
  for (int round = 0; round < 20; round++) CHECK(!unshare(CLONE_THREAD) && !syscall(SYS_unshare, CLONE_VM));
  CHECK(count_threads() == threads);
  CHECK(!unshare(CLONE_NEWUSER) || errno != EINVAL);
  churn();
  churn();
}
