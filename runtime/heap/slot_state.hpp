// The state of a slot: two bytes in side tables, so that marking and sweeping never dirty a heap page.
//
//   free -> young (age 0..13) -> old       A thread's run is young before the thread hands it out.
//   young or old -> disowned or spent      In place of the age. The slot stays in use until no trace reaches it.
//   young or old -> cached -> young        free() and malloc(), through a thread's cache.
//   anything -> free                       By the sweeper or an explicit free.
//
// A trace clears its own bit in each object that it reaches. There are two bits, since young collections run during a
// concurrent cycle. Free and cached slots have neither, so one test rejects them along with what is already marked.
#pragma once

#include <cstdint>

#include "platform/x86_64/byte_vector.hpp"

namespace gleaner::runtime {

/// It is written by the thread that has the slot at hand, the one that frees it, markers, and the sweeper. A block is
/// swept before anything else writes to its bytes. Between pauses, markers use compare-and-swap where free() may race.
using SlotState = std::uint8_t;

namespace slot_state {
inline constexpr SlotState kFree = 0;
inline constexpr SlotState kCached = 1;
inline constexpr SlotState kOld = 2;
inline constexpr SlotState kYoung = 0x10;
inline constexpr SlotState kAgeMask = 0x0f;
/// This replaces the age or kOld if an object whose destructor was skipped led to the slot. The slot is still usable.
inline constexpr SlotState kDisowned = 0x0e;
/// This replaces them once the object's destructor has been queued or run, or a destructor has freed it.
inline constexpr SlotState kSpent = 0x0f;
/// The object is kept for finalization: it is unreachable, but a destructor may yet read it, so this sweep spares it.
inline constexpr SlotState kDoomed = 0x20;
/// While the evacuator runs, a reached object has this if an ambiguous word points at it.
inline constexpr SlotState kPinned = kDoomed;
/// While the evacuator runs, this marks a slot that an object has left. The slot starts with the forwarding address.
inline constexpr SlotState kMoved = kCached;
/// The object is young, and the young trace has not reached it.
inline constexpr SlotState kUnreached = 0x40;
/// The whole-heap trace has not reached the object.
inline constexpr SlotState kWhite = 0x80;

inline constexpr SlotState kNew = kYoung | kUnreached | kWhite;
inline constexpr unsigned kOldestAge = kDisowned - 1;
inline constexpr platform::BytePattern kIsFree{0xff, kFree};
inline constexpr platform::BytePattern kIsOld{kYoung | kOld, kOld};
inline constexpr platform::BytePattern kIsSpent{kAgeMask, kSpent};
/// A disowned or spent malloc block goes once it is unreachable, though the program has not freed it by hand.
inline constexpr platform::BytePattern kIsReclaimable{kDisowned, kDisowned};
inline constexpr platform::BytePattern kIsYoung{kYoung, kYoung};
/// The slot is free or cached.
inline constexpr platform::BytePattern kIsVacant{0xfe, 0};

constexpr bool in_use(SlotState state) { return state > kCached; }
inline SlotState load(const SlotState* state) { return __atomic_load_n(state, __ATOMIC_RELAXED); }
inline void store(SlotState& state, SlotState value) { __atomic_store_n(&state, value, __ATOMIC_RELAXED); }
/// Replaces the state that was read as `before`. With `racing`, it fails rather than undo a free() that came in
/// between.
inline bool replace(SlotState& state, SlotState before, SlotState after, bool racing) {
  if (racing) return __atomic_compare_exchange_n(&state, &before, after, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
  store(state, after);
  return true;
}
/// Flips `bits` if the state matches `wanted`, and says whether it did.
inline bool flip_if(SlotState& state, platform::BytePattern wanted, SlotState bits, bool racing) {
  for (SlotState before = 0; wanted.matches(before = load(&state));) {
    if (replace(state, before, before ^ bits, racing)) return true;
  }
  return false;
}
/// This is atomic, since a concurrent marker may be changing the other bits.
inline void make_spent(SlotState& state) { __atomic_fetch_or(&state, kSpent, __ATOMIC_RELAXED); }
}  // namespace slot_state

/// The value is the trace's bit in a SlotState.
enum class Trace : SlotState { young = slot_state::kUnreached, whole = slot_state::kWhite };

constexpr SlotState bit_of(Trace trace) { return static_cast<SlotState>(trace); }
/// Matches the slots that are in use and were not reached.
constexpr platform::BytePattern unreached_by(Trace trace) { return {bit_of(trace), bit_of(trace)}; }
/// Matches those of them that are not doomed either, which the sweep will free.
constexpr platform::BytePattern dead_after(Trace trace) {
  return {static_cast<SlotState>(bit_of(trace) | slot_state::kDoomed), bit_of(trace)};
}
/// Matches those that are doomed, which the sweep will spare.
constexpr platform::BytePattern doomed_by(Trace trace) { return {dead_after(trace).mask, dead_after(trace).mask}; }
/// Matches the reached slots that were given the doomed bit, so that a trace of the dead reports pointers to them.
constexpr platform::BytePattern watched_by(Trace trace) { return {dead_after(trace).mask, slot_state::kDoomed}; }

/// Notes are rare facts about a slot. They are zero unless the slot is in use and its block is `noted`. The sweeper
/// writes them, and once the block is swept, so does whoever frees the object.
using Notes = std::uint8_t;

namespace note {
/// These bits count the whole-heap collections for which this malloc block has been unreachable.
inline constexpr Notes kQuarantineMask = 7;
/// An adopted stack: see runtime/heap/adopted_stacks.hpp.
inline constexpr Notes kStack = 0x20;
/// A malloc block that was unreachable once, and that the last trace reached.
inline constexpr Notes kFoundAgain = 0x80;
}  // namespace note

}  // namespace gleaner::runtime
