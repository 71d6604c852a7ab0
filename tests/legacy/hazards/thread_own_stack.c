/* A thread and a fiber run on malloc blocks that only their stack pointers and contexts refer to. */
#include <pthread.h>
#include <ucontext.h>
#include "hazard.h"

enum { STACK = 1 << 18 };
static ucontext_t scheduler, fiber;
HELPER void hold_and_churn(void) {
  void* volatile mine[N];
  for (int i = 0; i < N; i++) mine[i] = make(i);
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(mine[i], i));
}
static void* body(void* arg) {
  hold_and_churn();
  return arg;
}
int main(void) {
  pthread_t t;
  pthread_attr_t attributes;
  CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstack(&attributes, malloc(STACK), STACK));
  CHECK(!pthread_create(&t, &attributes, body, 0));
  explicit_bzero(&attributes, sizeof attributes);
  CHECK(!getcontext(&fiber));
  fiber.uc_stack = (stack_t){.ss_sp = malloc(STACK), .ss_size = STACK};
  fiber.uc_link = &scheduler;
  makecontext(&fiber, hold_and_churn, 0);
  fiber.uc_stack.ss_sp = 0;
  CHECK(!swapcontext(&scheduler, &fiber) && !pthread_join(t, 0));
}
