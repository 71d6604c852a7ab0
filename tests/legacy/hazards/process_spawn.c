/* Starts programs in every way, and replaces itself, while another thread keeps the collector busy. */
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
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
int main(void) {
  pthread_t t;
  int status;
  CHECK(signal(SIGUSR1, parents) != SIG_ERR && !pthread_create(&t, 0, noise, 0));
  for (int i = 0; i < 90; i++) CHECK(waitpid(start(i % 3), &status, 0) > 0 && status == 0);
  CHECK(system("exit 3") == 3 << 8 && !raise(SIGUSR1) && handled == SIGUSR1);
  stop = 1;
  CHECK(!pthread_join(t, 0));
}
