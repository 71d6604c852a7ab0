/* With a large heap, the process still ends with the program's last thread, which runs the exit handlers. */
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include "hazard.h"

static volatile pid_t last;
static pthread_t first;
static void at_exit(void) { _exit(gettid() == last ? 42 : 1); }
static void* body(void* arg) {
  CHECK(!pthread_join(first, 0));
  churn();
  require_reclaim();
  last = gettid();
  return arg;
}
int main(void) {
  for (int way = 0; way < 2; way++) {
    int status;
    pid_t child = fork();
    if (child == 0) {
      pthread_t t;
      grow_heap();
      if (way == 0) syscall(SYS_exit, 0);
      first = pthread_self();
      CHECK(!atexit(at_exit) && !pthread_create(&t, 0, body, 0));
      pthread_exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 42 * way);
  }
}
