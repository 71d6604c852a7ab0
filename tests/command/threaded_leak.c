// Leaks 4 GiB in small blocks, and checks the few that it still uses. Argument: threads, at most 16.
#include <pthread.h>
#include <stdlib.h>

enum { kKept = 512 };

static long share;

static void* leak(void* unused) {
  long* volatile kept[kKept] = {0};
  for (long leaked = 0, number = 0; leaked < share; ++number) {
    const long size = 16 + number * 37 % 400;
    if (number >= kKept && *kept[number % kKept] != number - kKept) abort();
    long* block = malloc(size);
    *block = number;
    kept[number % kKept] = block;
    leaked += size;
  }
  return unused;
}

int main(int argc, char** argv) {
  const int count = argc > 1 ? atoi(argv[1]) : 1;
  pthread_t threads[16];
  share = (4L << 30) / count;
  for (int i = 1; i < count; ++i) pthread_create(&threads[i], NULL, leak, NULL);
  leak(NULL);
  for (int i = 1; i < count; ++i) pthread_join(threads[i], NULL);
  return 0;
}
