/* The only references are thread-specific values and __thread variables, in two threads. */
#include <pthread.h>
#include "hazard.h"

static pthread_key_t key[N];
static __thread void* volatile local[N];
static void* body(void* arg) {
  for (int i = 0; i < N; i++) {
    CHECK(!pthread_setspecific(key[i], make(i)));
    local[i] = make(i);
  }
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(local[i], i) && intact(pthread_getspecific(key[i]), i));
  return arg;
}
int main(void) {
  pthread_t t;
  for (int i = 0; i < N; i++) CHECK(!pthread_key_create(&key[i], 0));
  body(0);
  CHECK(!pthread_create(&t, 0, body, 0) && !pthread_join(t, 0));
}
