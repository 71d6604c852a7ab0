// The sweeper. It frees what a trace left unreached, and reads only the side tables.
//
// After a whole-heap trace, blocks are swept lazily: by threads that need a block, by a thread that is about to change
// a slot's state, and in the background. Young blocks are few, and are swept in their pause.
#pragma once

#include <array>
#include <span>

#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime {

/// Counts whole-heap traces. Changed only in pauses.
extern constinit std::uint32_t sweep_epoch;

inline bool is_swept(BlockIndex block) {
  return heap.blocks[block].swept_in.load(std::memory_order_acquire) == sweep_epoch;
}

/// Gives a bit for each of the 64 slots from `first` on whose destructor the sweep will queue. The type is finalizable.
inline std::uint64_t find_dying(const Slots& slots, unsigned first, Trace trace) {
  return slots.find(doomed_by(trace), first) & ~slots.find(slot_state::kIsSpent, first);
}

struct SweepTotals {
  Bytes live;
  /// Unreachable but spared: kept for destructors, or in quarantine.
  Bytes doomed;
  Bytes freed;

  SweepTotals& operator+=(const SweepTotals& other) {
    live += other.live;
    doomed += other.doomed;
    freed += other.freed;
    return *this;
  }
};

/// The marks of a trace that ran on a copy of the heap.
class MarkSource {
 public:
  /// Brings the block's states up to date, just before its sweep and under its class's lock.
  virtual void copy_marks(const Slots& slots) const = 0;

 protected:
  ~MarkSource() = default;
};

/// Shares out the blocks of a whole-heap sweep among the threads that ask. Threads that sweep hold no class's lock, and
/// cannot be stopped.
class Sweeper {
 public:
  /// Makes the next sweep, and only that one, take its marks from `source`.
  void take_marks_from(const MarkSource& source) { next_marks_ = &source; }
  void begin(BlockList blocks);
  /// Whether blocks are left that no thread has begun to sweep.
  [[nodiscard]] bool has_unclaimed() const { return claimed_.load(std::memory_order_relaxed) < blocks_.size(); }
  /// Sweeps one block out of turn, unless that is done.
  void sweep_one(BlockIndex block);
  /// Claims and sweeps up to `blocks` more. False when none was left.
  bool sweep_some(std::size_t blocks);
  /// Sweeps the rest, and waits for the blocks that other threads are sweeping.
  SweepTotals finish();
  /// Gives up all claims. Blocks that are swept stay so.
  void restart() { claimed_ = finished_ = 0; }

 private:
  struct Tally;
  void sweep(BlockIndex block, Tally& tally, bool is_claimed);
  void sweep_locked(BlockIndex block, const SlotClass& slot_class, Tally& tally) const;
  void add_up(Tally& tally);

  // These change only in pauses.
  BlockList blocks_;
  const MarkSource* marks_ = nullptr;
  const MarkSource* next_marks_ = nullptr;
  /// Positions in `blocks_`. A thread adds to `finished_` with release, after it has added to the totals.
  std::atomic<std::size_t> claimed_{0}, finished_{0};
  Relaxed<Bytes> live_, doomed_, freed_;
};

extern constinit Sweeper sweeper;

/// Call it in the pause that ends a whole-heap trace, once the threads' runs and caches are dropped. Survivors become
/// old.
void begin_sweep();
/// Call it in that pause, before begin_sweep().
inline void take_marks_from(const MarkSource& source) { sweeper.take_marks_from(source); }
inline bool is_sweeping() { return sweeper.has_unclaimed(); }
inline void sweep_if_needed(BlockIndex block) {
  if (!is_swept(block)) sweeper.sweep_one(block);
}
inline bool sweep_some(std::size_t blocks) { return sweeper.sweep_some(blocks); }
inline SweepTotals finish_sweep() { return sweeper.finish(); }
/// Call it in the child of a fork, where the threads that had claimed blocks are gone.
inline void restart_sweep() { sweeper.restart(); }

namespace block_sweep {
class FreedBytes;
}

/// Sweeps the young slots of blocks, in a pause. Each worker may use one of its own, on blocks that no other is given.
class alignas(64) YoungSweep {
 public:
  /// Survivors are promoted at `tenuring_age`, and at any age once those that stay young come to `survivor_space`.
  YoungSweep(unsigned tenuring_age, Bytes survivor_space) : tenuring_age_(tenuring_age), room_(survivor_space) {}

  /// Calls `on_promoted` for each block in which it promoted anything. A few dozen blocks at a time share the locks and
  /// the writes to the ledger.
  void sweep(std::span<const BlockIndex> blocks, FunctionRef<void(BlockIndex)> on_promoted);
  /// Sweeps one block, and says whether it promoted anything.
  bool sweep(BlockIndex block);
  /// Adds another worker's results to these.
  YoungSweep& operator+=(const YoungSweep& other);

  SweepTotals totals{};
  Bytes promoted = 0;
  /// Survivors by the number of collections that they had survived before this one.
  std::array<Bytes, slot_state::kAgeMask + 1> by_age{};

 private:
  bool sweep_states(BlockIndex block, block_sweep::FreedBytes& freed);

  unsigned tenuring_age_;
  Bytes room_;
};

}  // namespace gleaner::runtime
