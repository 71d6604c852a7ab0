# Drops small objects that have finalizers, in a random order.
cat > work.c <<'END'
#include <gc.h>
#include <stdio.h>
#include <stdlib.h>

enum { kKept = 30000 };
static long finalized, wrong;

static void finalize(void* object, void* number) {
  ++finalized;
  wrong += *(long*)object != (long)number;
}

int main(int argc, char** argv) {
  GC_INIT();
  const long count = atol(argv[1]);
  long** kept = GC_MALLOC(kKept * sizeof *kept);
  for (long i = 0; i < count; ++i) {
    long* object = kept[random() % kKept] = GC_MALLOC(24);
    *object = i;
    GC_REGISTER_FINALIZER(object, finalize, (void*)i, NULL, NULL);
  }
  GC_gcollect();
  GC_reachable_here(kept);
  printf("%ld wrong, most finalized: %d\n", wrong, finalized > count - 2 * kKept);
}
END
cc -O2 work.c -lgc -o work
command="./work $((400000 * SCALE))"
