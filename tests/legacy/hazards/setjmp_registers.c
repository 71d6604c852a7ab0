/* References are held in callee-saved registers across setjmp and longjmp. */
#include <setjmp.h>
#include "hazard.h"

static jmp_buf env;
HELPER void leave(void) {
  /* Overwrites callee-saved registers; longjmp restores them. */
  __asm__ volatile("xor %%ebx,%%ebx; xor %%r12d,%%r12d; xor %%r13d,%%r13d; xor %%r14d,%%r14d; xor %%r15d,%%r15d"
                   :
                   :
                   : "rbx", "r12", "r13", "r14", "r15");
  churn();
  longjmp(env, 1);
}
HELPER void guarded(void) {
  if (!setjmp(env)) leave();
}
int main(void) {
  void *a = make(0), *b = make(1), *c = make(2), *d = make(3), *e = make(4), *f = make(5);
  guarded();
  CHECK(intact(a, 0) && intact(b, 1) && intact(c, 2) && intact(d, 3) && intact(e, 4) && intact(f, 5));
}
