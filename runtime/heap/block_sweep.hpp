// The steps of one block's sweep, which the whole-heap sweeper and the young one share.
#pragma once

#include "runtime/heap/slot_set.hpp"
#include "runtime/heap/types.hpp"

namespace gleaner::runtime::block_sweep {

using platform::ByteVector;
using platform::each;

/// How many slots of a block the sweep found in each condition. The doomed ones are among those kept.
struct Counts {
  unsigned kept, doomed, freed, uncached;
};

/// Deals with the slots that `trace` did not reach, before their states change. Gives the objects whose destructors are
/// due. They are spent from now on, so that no later trace queues them again.
SlotSets sweep_unreached(const Slots& slots, const Type& type, Trace trace);

/// The stage of a slot that becomes old, or stays so.
inline ByteVector old_stage(ByteVector states) {
  return slot_state::kIsReclaimable.matches(states) ? states & each(slot_state::kAgeMask) : each(slot_state::kOld);
}

/// Frees the dead and cached slots, and passes the state of the others through `survive`.
template <class Survive>
Counts rewrite(const Slots& slots, Trace trace, Survive survive) {
  platform::LaneCounter kept, doomed, freed, uncached;
  const ByteVector unreached = each(bit_of(trace));
  const ByteVector spared = unreached | each(slot_state::kDoomed);
  for (unsigned at = 0; at < slots.count; at += platform::kVectorBytes) {
    const ByteVector states = platform::load_bytes(slots.state + at);
    const ByteVector is_dead = (states & spared) == unreached;
    const ByteVector is_doomed = (states & spared) == spared;
    const ByteVector is_cached = states == each(slot_state::kCached);
    const ByteVector is_kept = ~(is_dead | is_cached | (states == each(slot_state::kFree)));
    kept.add(is_kept);
    doomed.add(is_doomed);
    freed.add(is_dead);
    uncached.add(is_cached);
    platform::store_bytes(slots.state + at, survive(states, is_kept, is_doomed) & is_kept);
  }
  return {kept.total(), doomed.total(), freed.total(), uncached.total()};
}

/// Adds up what the sweeps of several blocks free, so that the ledger is written once for them all.
class FreedBytes {
 public:
  /// Also records the block's new number of free slots.
  void add(const Slots& slots, Counts counts);
  void move_to_ledger();

 private:
  Bytes dead_ = 0;
  Bytes cached_ = 0;
};

}  // namespace gleaner::runtime::block_sweep
