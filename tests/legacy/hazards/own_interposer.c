/* A library replaces poll, as coroutine libraries do, and holds the only references inside it.
   Build this file twice: with -DPLUGIN as that library, and as a program that links it. */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#include "hazard.h"

extern atomic_int stage;
extern void* volatile handed[N];

#ifdef PLUGIN
atomic_int stage;
void* volatile handed[N];
int poll(struct pollfd* entries, nfds_t count, int timeout) {
  void* volatile mine[4 * N];
  for (int i = 0; i < N; i++) {
    mine[i] = handed[i];
    handed[i] = 0;
  }
  for (stage = 1; stage != 2;) usleep(1000);
  for (int i = 0; i < N; i++) CHECK(intact(mine[i], i));
  (void)entries;
  return !count && !timeout;
}
#else
static void* body(void* arg) {
  CHECK(poll(0, 0, 0) == 1);
  return arg;
}
int main(void) {
  pthread_t t;
  for (int i = 0; i < N; i++) handed[i] = make(i);
  CHECK(!pthread_create(&t, 0, body, 0));
  while (stage != 1) usleep(1000);
  churn();
  stage = 2;
  CHECK(!pthread_join(t, 0));
}
#endif
