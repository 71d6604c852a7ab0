/* The main thread leaves with pthread_exit while another thread keeps allocating. */
#include <pthread.h>
#include "hazard.h"

static void* volatile slot[N];
static void* body(void* arg) {
  usleep(50000);
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(slot[i], i));
  return arg;
}
int main(void) {
  pthread_t t;
  for (int i = 0; i < N; i++) slot[i] = make(i);
  CHECK(!pthread_create(&t, 0, body, 0));
  pthread_exit(0);
}
