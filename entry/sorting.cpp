// qsort moves elements in pieces, so no declared field may be rewritten while it runs.

#include <dlfcn.h>

#include <cstdlib>

#include "collectors/phases/evacuator.hpp"
#include "runtime/heap/types.hpp"

namespace {

using gleaner::collectors::sorting_threads;

template <class... Args>
void sort_in_place(std::atomic<void*>& next, const char* name, Args... args) {
  if (next == nullptr) next = dlsym(RTLD_NEXT, name);
  // A comparison that throws leaves the count up, and no object moves from then on.
  const unsigned counted = gleaner::runtime::has_declared_types() ? 1 : 0;
  if (counted != 0) ++sorting_threads;
  reinterpret_cast<void (*)(Args...)>(next.load())(args...);
  if (counted != 0) --sorting_threads;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void qsort(void* base, size_t count, size_t size, __compar_fn_t compare) {
  static constinit std::atomic<void*> next{nullptr};
  sort_in_place(next, "qsort", base, count, size, compare);
}

void qsort_r(void* base, size_t count, size_t size, __compar_d_fn_t compare, void* argument) {
  static constinit std::atomic<void*> next{nullptr};
  sort_in_place(next, "qsort_r", base, count, size, compare, argument);
}

}  // extern "C"
#pragma GCC visibility pop
