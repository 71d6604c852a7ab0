// The heap's running totals. They steer policy and feed stats(), and order nothing, so every access is relaxed.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>

#include "gleaner/control.hpp"
#include "platform/units.hpp"
#include "runtime/base/relaxed.hpp"

namespace gleaner::runtime {

inline constexpr Bytes kUnlimited = std::numeric_limits<Bytes>::max() / 4;

struct Ledger {
  /// The size of the slots that are not free. Threads add their part late, so it may dip below zero. Use used().
  alignas(64) Relaxed<Bytes> used_bytes;
  Relaxed<Bytes> allocated_bytes;
  /// Counts toward `used_trigger`, since the last collection: references made, and collected slots that were freed by
  /// hand and that only a sweep makes usable.
  Relaxed<Bytes> extra_weight;
  /// The collector wants to act once weight() or `allocated_bytes` reaches these.
  Relaxed<Bytes> used_trigger = kUnlimited;
  Relaxed<Bytes> allocated_trigger = kUnlimited;
  /// Makes the collector act whatever the triggers say. Only the holder of the collector lock writes those, so others
  /// set this. It is cleared before the settings are read, and orders that read after what its setter has changed.
  std::atomic<bool> look_again = false;
  /// From here on, allocators wait a little for the concurrent marker.
  Relaxed<Bytes> pacing_trigger = kUnlimited;
  /// The most that the heap's blocks may come to, when a collected object or a malloc block asks for more.
  Relaxed<Bytes> collected_limit = kUnlimited;
  Relaxed<Bytes> malloc_limit = kUnlimited;
  /// Collected objects go only into blocks below this fill level, by Half. Fuller ones cost more than they give.
  std::array<Relaxed<unsigned>, 2> fill_limits{4U, 5U};
  /// This is the limit for malloc blocks, which may go into any block unless there are young collections.
  Relaxed<unsigned> malloc_fill_limit = 8;

  alignas(64) Relaxed<Bytes> reclaimed_bytes;
  /// Slots of dropped runs that no sweep has counted yet. They come off `reclaimed_bytes` as sweeps add to it.
  Relaxed<Bytes> unused_in_runs;
  /// What the last whole-heap trace kept, and destructors have since freed.
  Relaxed<Bytes> released_since_trace;
  Relaxed<Bytes> live_bytes;
  /// What the block pool holds, in use or spare. It is written under the pool's lock.
  Relaxed<Bytes> heap_bytes;
  Relaxed<Bytes> moved_bytes;
  Relaxed<Bytes> promoted_bytes;
  Relaxed<std::uint64_t> young_collections;
  Relaxed<std::uint64_t> mixed_collections;
  Relaxed<std::uint64_t> concurrent_cycles;
  Relaxed<std::uint64_t> full_collections;
  Relaxed<std::uint64_t> skipped_collections;
  Relaxed<std::uint64_t> destructors_run;
  Relaxed<std::uint64_t> pauses;
  Relaxed<Duration> total_pause;
  Relaxed<Duration> longest_pause;
  Relaxed<Duration> total_stall;
  Relaxed<Duration> longest_stall;
  /// The size of the malloc blocks that look leaked and are kept, and the part of those that has left memory.
  Relaxed<Bytes> leaked_bytes;
  Relaxed<Bytes> swapped_bytes;

  [[nodiscard]] Bytes used() const { return used_bytes < kUnlimited ? Bytes{used_bytes} : 0; }
  /// What `used_trigger` and `pacing_trigger` are compared with.
  [[nodiscard]] Bytes weight() const { return used() + extra_weight; }
  void add_reclaimed(Bytes size) {
    Bytes unused = 0;
    if (unused_in_runs != 0) unused_in_runs.update([&](Bytes left) { return left - (unused = std::min(left, size)); });
    reclaimed_bytes += size - unused;
  }
  [[nodiscard]] bool is_due(Bytes upcoming) const {
    return look_again.load(std::memory_order_relaxed) || weight() + upcoming >= used_trigger ||
           allocated_bytes + upcoming >= allocated_trigger;
  }
};

extern constinit Ledger ledger;

/// Takes no lock, and stops no thread.
statistics read_statistics();

}  // namespace gleaner::runtime
