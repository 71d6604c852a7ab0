# Keeps a cache of weak references, whose holders and targets both die young.
cat > work.c <<'END'
#include <gc.h>
#include <stdio.h>
#include <stdlib.h>

enum { kCached = 1000 };

int main(int argc, char** argv) {
  GC_INIT();
  GC_hidden_pointer** cache = GC_MALLOC(kCached * sizeof *cache);
  long wrong = 0, cleared = 0;
  for (long i = 0, count = atol(argv[1]); i < count; ++i) {
    GC_hidden_pointer** entry = &cache[i % kCached];
    if (*entry != NULL && **entry != 0) wrong += *(long*)GC_REVEAL_POINTER(**entry) != i - kCached;
    long* target = GC_MALLOC(24);
    *target = i;
    *entry = GC_MALLOC_ATOMIC(sizeof **entry);
    **entry = GC_HIDE_POINTER(target);
    GC_GENERAL_REGISTER_DISAPPEARING_LINK((void**)*entry, target);
  }
  GC_gcollect();
  for (long i = 0; i < kCached; ++i) cleared += *cache[i] == 0;
  printf("%ld wrong, most cleared: %d\n", wrong, cleared > kCached * 9 / 10);
}
END
cc -O2 work.c -lgc -o work
command="./work $((400000 * SCALE))"
