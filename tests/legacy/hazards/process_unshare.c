/* A one-thread program with a large heap makes calls that the kernel refuses to a process with threads, and
   copies itself in the ways that run no fork handlers. */
#include <dirent.h>
#include <errno.h>
#include <linux/sched.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include "hazard.h"

/* The sum of the threads' ids, which changes when some leave and others start. */
HELPER long sum_of_threads(void) {
  long sum = 0;
  DIR* tasks = opendir("/proc/self/task");
  for (const struct dirent* entry; (entry = readdir(tasks));) sum += atol(entry->d_name);
  CHECK(!closedir(tasks));
  return sum;
}
static int child_body(void* unused) {
  sigset_t mask;
  CHECK(!unused && !sigprocmask(SIG_BLOCK, 0, &mask) && !sigismember(&mask, SIGTERM) && intact(make(1), 1));
  _exit(0);
}
HELPER void copy_process(int way) {
  static char stack[1 << 16];
  struct clone_args arguments = {.exit_signal = SIGCHLD};
  int status, threads = count_threads();
  long before = sum_of_threads();
  long child = way == 0   ? _Fork()
               : way == 1 ? clone(child_body, stack + sizeof stack, SIGCHLD, 0)
                          : syscall(SYS_clone3, &arguments, sizeof arguments);
  if (child == 0) child_body(0);
  if (child < 0 && errno == ENOSYS) return;
  CHECK(waitpid((pid_t)child, &status, 0) == child && status == 0);
  CHECK(count_threads() == threads && (threads == 1 || sum_of_threads() != before));
}
static sigjmp_buf place;
static void jump(int signal) { siglongjmp(place, signal); }
HELPER void jump_out_of_unshare(void) {
  CHECK(signal(SIGALRM, jump) != SIG_ERR);
  if (sigsetjmp(place, 1)) return;
  CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 300}}, 0));
  for (;;) CHECK(!unshare(CLONE_THREAD));
}
int main(void) {
  if (unshare(CLONE_THREAD)) skip("the kernel refuses unshare");
  grow_heap();
  int threads = count_threads();
  for (int round = 0; round < 20; round++) CHECK(!unshare(CLONE_THREAD) && !syscall(SYS_unshare, CLONE_VM));
  for (int round = 0; round < 10; round++) jump_out_of_unshare();
  CHECK(count_threads() == threads);
  for (int way = 0; way < 3; way++) copy_process(way);
  CHECK(!unshare(CLONE_NEWUSER) || errno != EINVAL);
  churn();
  churn();
}
