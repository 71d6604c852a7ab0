/* ucontext fibers on mapped stacks hold references and allocate. */
#include <sys/mman.h>
#include <ucontext.h>
#include "hazard.h"

enum { FIBERS = 4, STACK = 1 << 17 };
static ucontext_t scheduler, fiber[FIBERS];
static void body(int id) {
  void* volatile mine[N];
  for (int i = 0; i < N; i++) mine[i] = make(i + id);
  swapcontext(&fiber[id], &scheduler);
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(mine[i], i + id));
}
int main(void) {
  void* volatile mine[N];
  for (int i = 0; i < N; i++) mine[i] = make(i);
  for (volatile int id = 0; id < FIBERS; id++) {
    getcontext(&fiber[id]);
    fiber[id].uc_stack =
        (stack_t){.ss_sp = mmap(0, STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0),
                  .ss_size = STACK};
    fiber[id].uc_link = &scheduler;
    makecontext(&fiber[id], (void (*)(void))body, 1, id);
    swapcontext(&scheduler, &fiber[id]);
  }
  churn();
  for (volatile int id = 0; id < FIBERS; id++) swapcontext(&scheduler, &fiber[id]);
  for (int i = 0; i < N; i++) CHECK(intact(mine[i], i));
}
