/* A daemon with a large heap closes every descriptor, changes its root and its user, and keeps one capability. */
#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include "hazard.h"

static void* volatile slot[N];
int main(void) {
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct capabilities[2] = {{1 << CAP_SETGID, 1 << CAP_SETGID, 0}};
  for (int i = 0; i < N; i++) slot[i] = make(i);
  grow_heap();
  closefrom(3);
  churn();
  if (setgroups(0, 0) || chroot("/dev")) skip("this needs root");
  CHECK(!prctl(PR_SET_KEEPCAPS, 1) && !setuid(65534) && !syscall(SYS_capset, &header, capabilities));
  /* Only this thread has the capability, and glibc aborts if the call fails on another. */
  CHECK(!setgid(65534));
  reclaimed = 0;
  explicit_bzero((void*)leaked_before, sizeof leaked_before);
  churn();
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(slot[i], i));
}
