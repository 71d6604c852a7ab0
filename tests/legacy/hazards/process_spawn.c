/* Starts programs in every way, and replaces itself, while another thread keeps the collector busy. */
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include "hazard.h"

static char *command[] = {"/bin/true", 0}, *nothing[] = {0};
static atomic_int stop, handled;
static void parents(int signal) { handled = signal; }
static void childs(int signal) { _exit(signal); }
static void* noise(void* arg) {
  while (!stop) churn();
  return arg;
}
HELPER pid_t start(int way) {
  pid_t child = 0;
  pthread_t t;
  if (way == 0) {
    CHECK(!posix_spawn(&child, command[0], 0, 0, command, nothing));
    return child;
  }
  if (way == 1 && (child = vfork()) == 0) {
    signal(SIGUSR1, childs);
    usleep(1000);
  } else if (way == 2 && (child = fork()) == 0) {
    /* A stop signal that is pending across the exec must not reach the new program. */
    CHECK(!pthread_create(&t, 0, noise, 0));
    usleep(2000);
  }
  if (child == 0) _exit(execve(command[0], command, nothing));
  return child;
}
static int sleep_to_death(void* unused) {
  CHECK(!unused && !setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 1000}}, 0));
  for (;;) pause();
}
/* The child dies in a blocking call. Pauses must still stop the parent, which shows in how often it sleeps. */
HELPER void outlive_child(int by_clone) {
  static char stack[1 << 16];
  struct rusage before, now;
  if (by_clone) {
    CHECK(clone(sleep_to_death, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, 0) > 0);
  } else if (vfork() == 0) {
    sleep_to_death(0);
  }
  CHECK(!getrusage(RUSAGE_THREAD, &before));
  now = before;
  for (long end = milliseconds() + 10000; getenv("EXPECT_RECLAIM") && now.ru_nvcsw < before.ru_nvcsw + 3;) {
    CHECK(milliseconds() < end && !getrusage(RUSAGE_THREAD, &now));
  }
  CHECK(wait(0) > 0);
}
int main(void) {
  pthread_t t;
  int status;
  CHECK(signal(SIGUSR1, parents) != SIG_ERR && !pthread_create(&t, 0, noise, 0));
  for (int i = 0; i < 90; i++) CHECK(waitpid(start(i % 3), &status, 0) > 0 && status == 0);
  CHECK(system("exit 3") == 3 << 8 && !raise(SIGUSR1) && handled == SIGUSR1);
  outlive_child(0);
  outlive_child(1);
  stop = 1;
  CHECK(!pthread_join(t, 0));
}
