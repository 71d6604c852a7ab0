/* The only references are the arguments of threads that are starting, and the results of threads not yet joined. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include "hazard.h"

static pthread_t threads[8 * N];
static atomic_int stop, finished;
static void* noise(void* arg) {
  while (!stop) churn();
  return arg;
}
static void* body(void* block) {
  CHECK(intact(block, 1));
  if (finished++ % 2) pthread_exit(make(2));
  return make(2);
}
HELPER void start(int i) {
  /* With an affinity, glibc holds the new thread back, all its signals blocked, until its creator lets go. */
  pthread_attr_t attributes;
  cpu_set_t processors;
  CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, 1 << 18));
  CHECK(!sched_getaffinity(0, sizeof processors, &processors));
  if (i % 4 == 0) CHECK(!pthread_attr_setaffinity_np(&attributes, sizeof processors, &processors));
  CHECK(!pthread_create(&threads[i], &attributes, body, make(1)) && !pthread_attr_destroy(&attributes));
}
int main(void) {
  pthread_t t;
  CHECK(!pthread_create(&t, 0, noise, 0));
  for (int i = 0; i < 8 * N; i++) start(i);
  while (finished < 8 * N) usleep(1000);
  stop = 1;
  CHECK(!pthread_join(t, 0));
  churn();
  for (int i = 0; i < 8 * N; i++) {
    void* result;
    CHECK(!pthread_join(threads[i], &result) && intact(result, 2));
  }
}
