/* Blocked threads are cancelled after pauses have passed them by, and their cleanup handlers hold references. */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include "hazard.h"

enum { CALLS = 5 };
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_t first;
static int never[2];
static atomic_int cleaning, stop;
static void clean(void* block) {
  void *volatile *slots = block, *volatile mine[N];
  for (int i = 0; i < N; i++) {
    mine[i] = slots[i];
    slots[i] = 0;
  }
  for (cleaning++; !stop;) {
  }
  for (int i = 0; i < N; i++) CHECK(intact(mine[i], i));
}
static void* body(void* arg) {
  void* slots[N];
  char c;
  for (int i = 0; i < N; i++) slots[i] = make(i);
  pthread_cleanup_push(clean, slots);
  switch ((intptr_t)arg) {
    case 0:
      sleep(100);
      break;
    case 1:
      CHECK(read(never[0], &c, 1) < 0);
      break;
    case 2:
      fgetc(fdopen(never[0], "r"));
      break;
    case 3:
      pthread_join(first, 0);
      break;
    default:
      pthread_mutex_lock(&mutex), pthread_cond_wait(&condition, &mutex);
  }
  pthread_cleanup_pop(0);
  return 0;
}
int main(void) {
  pthread_t t[CALLS];
  void* result;
  first = pthread_self();
  CHECK(!pipe(never));
  for (intptr_t i = 0; i < CALLS; i++) CHECK(!pthread_create(&t[i], 0, body, (void*)i));
  usleep(20000);
  churn();
  for (int i = 0; i < CALLS; i++) CHECK(!pthread_cancel(t[i]));
  while (cleaning < CALLS) usleep(1000);
  churn();
  stop = 1;
  for (int i = 0; i < CALLS; i++) CHECK(!pthread_join(t[i], &result) && result == PTHREAD_CANCELED);
}
