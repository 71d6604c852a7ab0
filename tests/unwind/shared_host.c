// Checks that exceptions would be thrown by libgcc's unwinder, in a process that has libunwind's loaded too.
// With an argument, it loads that library as a plug-in and looks in the plug-in's scope.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static int comes_from(void* scope, const char* symbol, const char* library) {
  Dl_info info = {.dli_fname = "nowhere"};
  dladdr(dlsym(scope, symbol), &info);
  printf("%s comes from %s\n", symbol, info.dli_fname);
  return strstr(info.dli_fname, library) != NULL;
}

int main(int argc, char** argv) {
  void* scope = argc > 1 ? dlopen(argv[1], RTLD_NOW) : RTLD_DEFAULT;
  return !(comes_from(scope, "_Ux86_64_getcontext", "libunwind") &&
           comes_from(scope, "_Unwind_RaiseException", "libgcc_s") && comes_from(scope, "_Unwind_Resume", "libgcc_s"));
}
