// Watches the growth of another allocator's heap. Dead collected objects may own most of it, and be too small
// themselves ever to bring on a collection.
#pragma once

#include "entry/libc.hpp"
#include "runtime/heap/types.hpp"

namespace gleaner::entry {

void collect_if_foreign_heap_has_grown();

/// The slow path of collected allocation calls this.
inline void watch_foreign_heap() {
  if (!serves_malloc() && runtime::has_destructible_types()) [[unlikely]] {
    collect_if_foreign_heap_has_grown();
  }
}

}  // namespace gleaner::entry
