/* The program's own signals still interrupt its calls, once each, also when they arrive during a pause. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include "hazard.h"

int __poll(struct pollfd*, nfds_t, int);

enum { CALLS = 5, ROUNDS = 20 };
static atomic_int stop, entered[CALLS], handled;
static pid_t ids[CALLS];
static int never[2];
static void handler(int signal) { handled += signal == SIGUSR1; }
static void* noise(void* arg) {
  while (!stop) churn();
  return arg;
}
HELPER long inline_pause(void) {
  long result = SYS_pause;
  __asm__ volatile("syscall" : "+a"(result) : : "rcx", "r11", "memory");
  return result;
}
static void* body(void* arg) {
  int which = (int)(intptr_t)arg;
  FILE* stream = fdopen(never[0], "r");
  char c;
  ids[which] = gettid();
  for (int round = 0; round < ROUNDS; round++) {
    entered[which]++;
    switch (which) {
      case 0:
        CHECK(pause() < 0 && errno == EINTR);
        break;
      case 1:
        CHECK(read(never[0], &c, 1) < 0 && errno == EINTR);
        break;
      case 2:
        CHECK(fgetc(stream) == EOF && errno == EINTR);
        break;
      case 3:
        CHECK(__poll(0, 0, 100000) < 0 && errno == EINTR);
        break;
      default:
        CHECK(inline_pause() == -EINTR);
    }
  }
  entered[which]++;
  return 0;
}
/* A signal that comes before the call does not interrupt it, so wait until the kernel shows the thread inside. */
HELPER void await_call(int which) {
  static const long numbers[CALLS] = {SYS_pause, SYS_read, SYS_read, SYS_poll, SYS_pause};
  char path[64];
  snprintf(path, sizeof path, "/proc/self/task/%d/syscall", ids[which]);
  for (long number = -1; number != numbers[which]; usleep(100)) {
    FILE* file = fopen(path, "r");
    CHECK(file);
    if (fscanf(file, "%ld", &number) != 1) number = -1;
    fclose(file);
  }
}
int main(void) {
  pthread_t t[CALLS], collector;
  CHECK(!pipe(never) && !sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler}, 0));
  for (intptr_t i = 0; i < CALLS; i++) CHECK(!pthread_create(&t[i], 0, body, (void*)i));
  CHECK(!pthread_create(&collector, 0, noise, 0));
  for (int round = 1; round <= ROUNDS; round++) {
    for (int i = 0; i < CALLS; i++) {
      while (entered[i] < round) usleep(100);
      await_call(i);
      CHECK(entered[i] == round && !pthread_kill(t[i], SIGUSR1));
    }
  }
  for (int i = 0; i < CALLS; i++) CHECK(!pthread_join(t[i], 0));
  stop = 1;
  CHECK(!pthread_join(collector, 0) && handled == CALLS * ROUNDS);
}
