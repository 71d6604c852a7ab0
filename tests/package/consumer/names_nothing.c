// Names no symbol of the library, which --as-needed would therefore drop. Exits with 0 if it is loaded all the same.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

int main(void) { return dlsym(RTLD_DEFAULT, "gleaner_collect") != NULL ? 0 : 1; }
