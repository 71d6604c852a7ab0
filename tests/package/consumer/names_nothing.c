// Names no symbol of the library, which --as-needed would therefore drop. Exits with 0 if it is loaded all the same.
#include <dlfcn.h>
#include <stddef.h>

int main(void) { return dlopen("libgleaner.so", RTLD_NOW | RTLD_NOLOAD) != NULL ? 0 : 1; }
