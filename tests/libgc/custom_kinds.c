// Built both as a library that needs what Gleaner's libgc.so.1 lacks, and as a program that loads it.
#include <gc/gc_mark.h>
#include <stdio.h>

unsigned make_kind(void);

#ifdef AS_LIBRARY
unsigned make_kind(void) { return GC_new_kind(GC_new_free_list(), GC_DS_LENGTH, 1, 1); }
#else
int main(void) {
  puts("started");
  fflush(stdout);
  return make_kind() == 0;
}
#endif
