// The sweeper. It frees what a trace left unreached, and reads only the side tables.
//
// After a whole-heap trace, blocks are swept lazily: by threads that need a block, by a thread that is about to change
// a slot's state, and in the background. Young blocks are few, and are swept in their pause.
#pragma once

#include <array>

#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime {

/// Counts whole-heap traces. Changed only in pauses.
extern constinit std::uint32_t sweep_epoch;

inline bool is_swept(BlockIndex block) {
  return heap.blocks[block].swept_in.load(std::memory_order_acquire) == sweep_epoch;
}

/// Of the 64 slots from `first` on, in a block of a finalizable type: those whose destructors the sweep will queue.
inline std::uint64_t find_dying(const Slots& slots, unsigned first, Trace trace) {
  return slots.find(doomed_by(trace), first) & ~slots.find(slot_state::kIsSpent, first);
}

struct SweepTotals {
  Bytes live;
  /// Unreachable but spared: kept for destructors, or in quarantine.
  Bytes doomed;
  Bytes freed;
};

/// In the pause that ends a whole-heap trace, once the threads' runs and caches are dropped. Survivors become old.
void begin_sweep();
/// Whether blocks are left that no thread has begun to sweep.
bool is_sweeping();
/// The caller holds no class's lock, and is in a NoStop or holds the collector lock. So for the next two.
void sweep_if_needed(BlockIndex block);
/// Sweeps about `blocks` more. False when none was left.
bool sweep_some(std::size_t blocks);
/// Also waits for the blocks that other threads are sweeping.
SweepTotals finish_sweep();

/// In the child of a fork, where the threads that had claimed blocks are gone.
void restart_sweep();

/// Sweeps the young slots of blocks, in a pause.
class YoungSweep {
 public:
  /// Survivors are promoted at `tenuring_age`, and at any age once those that stay young come to `survivor_space`.
  YoungSweep(unsigned tenuring_age, Bytes survivor_space) : tenuring_age_(tenuring_age), room_(survivor_space) {}

  /// Says whether it promoted anything.
  bool sweep(BlockIndex block);

  SweepTotals totals{};
  Bytes promoted = 0;
  /// Survivors by the number of collections that they had survived before this one.
  std::array<Bytes, slot_state::kAgeMask + 1> by_age{};

 private:
  unsigned tenuring_age_;
  Bytes room_;
};

}  // namespace gleaner::runtime
