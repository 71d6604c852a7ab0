#include "runtime/references/early_release.hpp"

#include "runtime/base/ledger.hpp"
#include "runtime/heap/blocks.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::runtime::early_release {
namespace {

using platform::Locked;

struct List {
  platform::OwnVector<SlotSet> sets;
  bool allowed = false;
};

constinit platform::Lock lock;
constinit List young_list, old_list;
/// The large blocks that destructors have freed since the last whole-heap trace, and that have not been released.
constinit Relaxed<Bytes> unreleased;

List& list_of(Trace trace) { return trace == Trace::young ? young_list : old_list; }

bool is_sweep_over() {
  const Locked guard(lock);
  return old_list.allowed;
}

/// The sets of one block.
std::span<const SlotSet> take(List& list, std::span<SlotSet> room) {
  const Locked guard(lock);
  // In this order, since a sweep queues its destructors before it allows the list.
  if (!list.allowed || destructor_queue::pending() != 0) return {};
  std::size_t count = 0;
  while (!list.sets.empty() && count < room.size() &&
         (count == 0 || heap.block_at(list.sets.back().first) == heap.block_at(room[0].first))) {
    room[count++] = list.sets.pop_back();
  }
  return room.first(count);
}

/// The program may have freed the slots by hand, and the block may have a new use. A slot that is spent there has been
/// allocated and freed by destructors since, so nothing needs it either.
void release(std::span<const SlotSet> sets, Trace trace) {
  const BlockIndex index = heap.block_at(sets[0].first);
  Block& block = heap.blocks[index];
  const SlotClass* slot_class = block.slot_class.load(std::memory_order_acquire);
  if (slot_class == nullptr || !slot_class->type->is_explicit()) return;
  const Locked guard(*slot_class->lock);
  if (block.slot_class != slot_class || block.noted) return;  // The sweeper looks after references and notes.
  const Slots slots = heap.slots_of(index);
  const platform::BytePattern freed{
      slot_state::kYoung | slot_state::kAgeMask,
      static_cast<SlotState>(slot_state::kSpent | (trace == Trace::young ? slot_state::kYoung : 0))};
  unsigned total = 0;
  for (const SlotSet set : sets) {
    const Slot first = heap.find(set.first);
    if (first.address != set.first) continue;
    platform::for_each_bit_run(set.bits & slots.find(freed, first.index), [&](unsigned at, unsigned count) {
      platform::fill_bytes(first.state + at, slot_state::kFree, count);
      total += count;
    });
  }
  if (total == 0) return;
  const Bytes size = total * slots.size;
  ledger.used_bytes -= size;
  ledger.reclaimed_bytes += size;
  count_as_gone(size, trace);
  if (slot_class->is_large()) unreleased.update([&](Bytes left) { return saturating_sub(left, size); });
  block.pristine = false;
  block.free_slots = static_cast<std::uint16_t>(slot_class->is_large() ? 1 : block.free_slots + total);
  relist(index);
}

}  // namespace

void forget(Trace trace) {
  const Locked guard(lock);
  young_list.sets.clear();
  young_list.allowed = false;
  if (trace == Trace::young) return;
  old_list.sets.reset();
  old_list.allowed = false;
  ledger.released_since_trace = 0;
  unreleased = 0;
}

void count_as_gone(Bytes size, Trace trace) {
  ledger.extra_weight += size;
  if (trace == Trace::whole) ledger.released_since_trace += size;
}

void note_large_free(Bytes size) { unreleased += size; }

void add(Trace trace, std::span<const SlotSet> doomed) {
  if (doomed.empty()) return;
  const Locked guard(lock);
  list_of(trace).sets.append(doomed);
}

void allow(Trace trace) {
  const Locked guard(lock);
  list_of(trace).allowed = true;
}

bool release_some() {
  const NoStop no_stop;  // No trace can doom more between the look at the queue and the release.
  std::array<SlotSet, kMostSlots / 64> room;
  for (const Trace trace : {Trace::young, Trace::whole}) {
    const std::span<const SlotSet> sets = take(list_of(trace), room);
    if (sets.empty()) continue;
    release(sets, trace);
    return true;
  }
  if (unreleased != 0 && is_sweep_over() && destructor_queue::pending() == 0)
    count_as_gone(unreleased.exchange(0), Trace::whole);
  return false;
}

platform::Lock& lock_for_fork() { return lock; }

}  // namespace gleaner::runtime::early_release
