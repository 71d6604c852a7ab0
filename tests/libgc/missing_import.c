// Built both as a library that imports a function which libgc.so.1 lacks, and as a program that loads it.
#include <gc/gc.h>
#include <stdio.h>

unsigned use_collector(int with_missing_function);

#ifdef AS_LIBRARY
unsigned GC_of_a_later_version(void);
unsigned use_collector(int with_missing_function) {
  return with_missing_function ? GC_of_a_later_version() : GC_get_version();
}
#else
int main(void) {
  puts("started");
  return use_collector(0) == 0;
}
#endif
