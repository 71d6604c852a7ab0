/* The only references are in the thread-local storage of a library loaded with dlopen.
   Build this file twice: as the program, and with -DPLUGIN -shared -fPIC as a library
   whose name is the program's name followed by ".so". */
#include <dlfcn.h>
#include <pthread.h>
#include "hazard.h"

#ifdef PLUGIN
static __thread void* local[N];
void** slots(void) { return local; }
#else
static void** (*slots)(void);
HELPER void fill(void) {
  for (int i = 0; i < N; i++) slots()[i] = make(i);
}
static void* body(void* arg) {
  fill();
  churn();
  for (int i = 0; i < N; i++) CHECK(intact(slots()[i], i));
  return arg;
}
int main(int argc, char** argv) {
  char name[4096];
  CHECK(argc > 0);
  snprintf(name, sizeof name, "%s.so", argv[0]);
  void* lib = dlopen(name, RTLD_NOW);
  CHECK(lib && (slots = (void** (*)(void))dlsym(lib, "slots")));
  body(0);
  for (int i = 0; i < 3; i++) {
    pthread_t t;
    CHECK(!pthread_create(&t, 0, body, 0) && !pthread_join(t, 0));
    churn();
  }
  CHECK(!dlclose(lib));
}
#endif
