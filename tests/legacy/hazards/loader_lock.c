/* One thread allocates inside dl_iterate_phdr and loads libraries while another allocates. */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include "hazard.h"

static atomic_int stop;
static int visit(struct dl_phdr_info* info, size_t size, void* arg) {
  void* volatile copy = strdup(info->dlpi_name);
  free(copy);
  return !size && arg;
}
static void* body(void* arg) {
  while (!stop) {
    dl_iterate_phdr(visit, 0);
    void* lib = dlopen("libresolv.so.2", RTLD_NOW);
    CHECK(lib && !dlclose(lib));
  }
  return arg;
}
int main(void) {
  pthread_t t;
  CHECK(!pthread_create(&t, 0, body, 0));
  churn();
  churn();
  stop = 1;
  CHECK(!pthread_join(t, 0));
}
