/* A thread made with clone, which libc knows nothing of, has the only reference in a register. */
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include "hazard.h"

static void* volatile handed;
static atomic_int stage;
static int body(void* arg) {
  void* block = handed;
  handed = arg;
  for (stage = 1; stage != 2;) __asm__ volatile("" : "+r"(block));
  handed = block;
  stage = 3;
  return 0;
}
HELPER void hand_over(void) { handed = make(9); }
int main(void) {
  char* stack = mmap(0, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  hand_over();
  CHECK(clone(body, stack + (1 << 16), CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD, 0) > 0);
  while (stage != 1) usleep(1000);
  churn();
  for (stage = 2; stage != 3;) usleep(1000);
  CHECK(intact(handed, 9));
}
