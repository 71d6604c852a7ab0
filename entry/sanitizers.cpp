// Tells the sanitizers about the heap.
#include "platform/sanitizers.hpp"

#include "runtime/allocation/allocation.hpp"

namespace gleaner::runtime {
namespace {

[[gnu::constructor]] void announce_heap() {
  ensure_started();
  platform::sanitizers::announce_heap(heap.range(), heap.range(Half::scanned));
}

}  // namespace
}  // namespace gleaner::runtime
