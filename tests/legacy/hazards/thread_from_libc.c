/* Threads that libc starts, for a timer and a message queue, get their values, hold references and allocate. */
#include <mqueue.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include "hazard.h"

static sem_t done;
static void notified(union sigval value) {
  void* volatile mine[N];
  for (int i = 0; i < N; i++) mine[i] = make(i);
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(mine[i], i));
  CHECK(intact(value.sival_ptr, 8) && !sem_post(&done));
}
HELPER void arrange(timer_t* timer, mqd_t queue, int with_attributes) {
  pthread_attr_t attributes;
  CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, 1 << 20));
  struct sigevent e = {
      .sigev_notify = SIGEV_THREAD, .sigev_notify_function = notified, .sigev_value.sival_ptr = make(8)};
  if (with_attributes) e.sigev_notify_attributes = &attributes;
  CHECK(!timer_create(CLOCK_MONOTONIC, &e, timer));
  e.sigev_value.sival_ptr = make(8);
  CHECK(!mq_notify(queue, &e));
}
int main(void) {
  char name[32], message[8];
  timer_t timer;
  snprintf(name, sizeof name, "/hazard%d", getpid());
  mqd_t queue = mq_open(name, O_CREAT | O_EXCL | O_RDWR, 0600, &(struct mq_attr){.mq_maxmsg = 1, .mq_msgsize = 8});
  if (queue < 0) skip("there are no message queues");
  CHECK(!mq_unlink(name) && !sem_init(&done, 0, 0));
  for (int with_attributes = 0; with_attributes < 2; with_attributes++) {
    arrange(&timer, queue, with_attributes);
    churn();
    CHECK(!timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, 0) && !mq_send(queue, "x", 1, 0));
    churn();
    CHECK(!sem_wait(&done) && !sem_wait(&done) && mq_receive(queue, message, 8, 0) == 1 && !timer_delete(timer));
  }
}
