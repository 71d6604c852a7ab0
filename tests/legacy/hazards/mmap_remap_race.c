/* A thread keeps moving the mapping that holds the only references, and maps and unmaps others. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include "hazard.h"

static atomic_int stop;
static void** slot;
static void* mover(void* arg) {
  while (!stop) {
    void* to = mmap(0, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(to != MAP_FAILED && !munmap((char*)to + 4096, (1 << 16) - 4096));
    slot = mremap(slot, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, to);
    CHECK(slot != MAP_FAILED);
  }
  return arg;
}
int main(void) {
  pthread_t t;
  slot = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(slot != MAP_FAILED);
  for (int i = 0; i < N; i++) slot[i] = make(i);
  CHECK(!pthread_create(&t, 0, mover, 0));
  churn();
  stop = 1;
  CHECK(!pthread_join(t, 0));
  for (int i = 0; i < N; i++) CHECK(intact(slot[i], i));
}
