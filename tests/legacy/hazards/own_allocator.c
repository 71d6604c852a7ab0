/* The program defines the whole allocation family itself, so its blocks are no business of ours. */
#include <pthread.h>
#include <stdatomic.h>
#include "hazard.h"

static char pool[64 << 20] __attribute__((aligned(16)));
static atomic_size_t used;
void* malloc(size_t size) {
  char* block = pool + atomic_fetch_add(&used, (size + 31) & ~(size_t)15);
  return block + size + 16 <= pool + sizeof pool ? block + 16 : 0;
}
void* calloc(size_t count, size_t size) {
  void* (*volatile allocate)(size_t) = malloc;
  return allocate(count * size);
}
void* realloc(void* old, size_t size) {
  char* block = malloc(size);
  return old && block ? memmove(block, old, size) : block;
}
void free(void* block) { CHECK(!block || ((char*)block > pool && (char*)block < pool + sizeof pool)); }

static void* body(void* arg) {
  usleep(1000);
  return strdup(arg);
}
int main(void) {
  for (int i = 0; i < N; i++) {
    pthread_t t;
    void* copy;
    CHECK(!pthread_create(&t, 0, body, "text") && !pthread_join(t, &copy) && !strcmp(copy, "text"));
    free(copy);
  }
}
