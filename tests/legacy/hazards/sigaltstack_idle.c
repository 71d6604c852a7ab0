/* Only the kernel refers to a malloc'd alternate stack, which must not be handed out again. */
#include <signal.h>
#include "hazard.h"

enum { STACK = 1 << 16 };
HELPER void install(void) {
  stack_t s = {.ss_sp = malloc(STACK), .ss_size = STACK};
  CHECK(s.ss_sp);
  memset(s.ss_sp, 0x77, STACK);
  CHECK(!sigaltstack(&s, 0));
}
int main(void) {
  stack_t s;
  install();
  churn();
  for (int i = 0; i < 200; i++) {
    void* p = malloc(STACK);
    CHECK(p);
    memset(p, 0xEE, STACK);
    __asm__ volatile("" : : "r"(p) : "memory");
  }
  CHECK(!sigaltstack(0, &s));
  for (int i = 0; i < STACK; i++) CHECK(((unsigned char*)s.ss_sp)[i] == 0x77);
}
