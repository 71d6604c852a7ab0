// The two jemalloc arenas that hand out the heap's range, one for each half.
#pragma once

#include <array>

#include "platform/arena.hpp"
#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime {

/// Its user serialises the calls, except those of release().
class HeapArenas {
 public:
  /// Gives zeroed memory whose table entries are accessible, or null.
  Address allocate(Half half, Bytes size, Bytes alignment);
  /// The arena that gave out `start`.
  platform::Arena& of(Address start) { return arenas_[static_cast<unsigned>(heap.half_of(start))]; }
  /// Gives the system the pages of unused blocks, and those of their states and notes.
  static void release(Range blocks);

 private:
  std::array<platform::Arena, 2> arenas_{};
  std::array<bool, 2> is_created_{};
};

}  // namespace gleaner::runtime
