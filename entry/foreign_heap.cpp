#include "entry/foreign_heap.hpp"

#include "collectors/control/driver.hpp"
#include "platform/foreign_malloc.hpp"
#include "platform/sync.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/threads/program_signals.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::entry {
namespace {

using namespace std::chrono_literals;

/// Growth that brings on a collection: this much, or half of all that a collection must read if that is more.
constexpr Bytes kLeastGrowth = 32_MiB;
/// Asking takes time in proportion to the allocator's free lists. It gets a fiftieth of one thread's time at most.
constexpr int kRestPerAsking = 50;
constexpr Duration kShortestRest = 200us;

/// The members are relaxed, since they only steer. Threads that race collect once too often, or a little late.
struct ForeignHeap {
  runtime::Relaxed<Instant> next_look;
  /// This is the least that the other heap has held since it last brought on a collection.
  runtime::Relaxed<Bytes> low_water = runtime::kUnlimited;
};
constinit ForeignHeap foreign;

}  // namespace

void collect_if_foreign_heap_has_grown() {
  const Instant start = platform::now();
  // A handler may have interrupted the other allocator, whose locks the question takes.
  if (start < Instant{foreign.next_look} || runtime::gate.depth != 0 || runtime::is_in_program_handler()) return;
  foreign.next_look = start + kShortestRest;
  const Duration before = platform::thread_time();
  const Bytes used = platform::foreign_malloc_bytes();
  foreign.next_look = start + std::max(kRestPerAsking * (platform::thread_time() - before), kShortestRest);

  const Bytes low = std::min<Bytes>(foreign.low_water, used);
  const bool has_grown = used - low >= std::max(kLeastGrowth, (low + runtime::ledger.used()) / 2);
  foreign.low_water = has_grown ? used : low;
  if (!has_grown) return;
  collectors::collect_once("malloc growth");
  foreign.low_water = platform::foreign_malloc_bytes();
}

}  // namespace gleaner::entry
