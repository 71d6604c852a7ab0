#include "runtime/heap/sweep.hpp"

#include "runtime/base/ledger.hpp"
#include "runtime/base/options.hpp"
#include "runtime/heap/blocks.hpp"
#include "runtime/heap/hooks.hpp"
#include "runtime/heap/quarantine.hpp"

namespace gleaner::runtime {
namespace {

using platform::ByteVector;
using platform::each;

// `blocks_to_sweep` changes only in pauses.
constinit BlockList blocks_to_sweep;
constinit std::atomic<std::size_t> claimed{0}, finished{0};
constinit Relaxed<Bytes> live_total, doomed_total, freed_total;

struct Counts {
  unsigned kept, doomed, freed, uncached;
};

/// A block is often noted for one slot's sake, as for a sample of the profile.
bool has_notes_or_handles(const Slots& slots, unsigned first, unsigned end) {
  Notes notes = 0;
  for (const Notes note : std::span(&heap.notes_of(slots[first]), end - first)) notes |= note;
  Word handles = 0;
  if (Handle** all = __atomic_load_n(&heap.blocks[slots.block].handles, __ATOMIC_ACQUIRE)) {
    for (const Handle* handle : std::span(all + first, end - first)) handles |= Address::of(handle).value();
  }
  return notes != 0 || handles != 0;
}

/// Clears the references to the slots that `trace` did not reach.
void retire_references(const Slots& slots, Trace trace) {
  for (unsigned at = 0; at < slots.count; at += 64) {
    const unsigned end = std::min(at + 64, slots.count);
    if (!has_notes_or_handles(slots, at, end)) continue;
    platform::for_each_match(slots.state, at, end, unreached_by(trace), [&](unsigned index) {
      const Slot slot = slots[index];
      if ((*slot.state & slot_state::kDoomed) != 0) return heap_hooks::on_doomed(slot);
      heap_hooks::on_reclaimed(slot);
      heap.notes_of(slot) = 0;
    });
  }
}

/// Sees to the slots that `trace` did not reach, before their states change. Gives the objects whose destructors are
/// due, which are spent from now on, so that no later trace queues them again.
SlotSets sweep_unreached(const Slots& slots, const Type& type, Trace trace) {
  // Only where nothing is scanned, or the spared objects would point at freed ones, and that is another fault.
  if (options.fault == Fault::missed_sweep && !heap.descriptor(slots.block).has(BlockDescriptor::kScanned)) {
    slots.for_each(unreached_by(trace),
                   [&](const Slot& slot) { *slot.state &= static_cast<SlotState>(~bit_of(trace)); });
  }
  if (heap.blocks[slots.block].noted) retire_references(slots, trace);
  SlotSets dying;
  if (type.is_finalizable()) {
    for (unsigned at = 0; at < slots.count; at += 64) dying.add(slots, at, find_dying(slots, at, trace));
    if (dying.span().empty()) return dying;
    platform::rewrite_bytes(slots.state, slots.count, [&](ByteVector states) {
      return states | (doomed_by(trace).matches(states) & each(slot_state::kSpent));
    });
  } else if (type.is_explicit() && has_finalizable_types()) {
    SlotSets doomed;
    for (unsigned at = 0; at < slots.count; at += 64) doomed.add(slots, at, slots.find(doomed_by(trace), at));
    heap_hooks::on_malloc_blocks_doomed(trace, doomed.span());
  }
  return dying;
}

/// The stage of a slot that becomes old, or stays so.
ByteVector old_stage(ByteVector states) {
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

void file(const Slots& slots, Counts counts) {
  Block& block = heap.blocks[slots.block];
  block.pristine = false;
  block.free_slots = static_cast<std::uint16_t>(slots.count - counts.kept);
  if (counts.freed + counts.uncached != 0) {
    ledger.used_bytes -= (counts.freed + counts.uncached) * slots.size;
    ledger.add_reclaimed(counts.freed * slots.size);
  }
}

void sweep_whole(BlockIndex index, SlotClass& slot_class) {
  const Slots slots = heap.slots_of(index);
  if (slot_class.type->kind == Kind::malloc && options.leaks != LeakPolicy::keep) quarantine_leaks(slots);
  const SlotSets dying = sweep_unreached(slots, *slot_class.type, Trace::whole);
  const Counts counts = rewrite(slots, Trace::whole, [](ByteVector states, ByteVector, ByteVector) {
    return old_stage(states) | each(slot_state::kWhite);
  });
  file(slots, counts);
  live_total += (counts.kept - counts.doomed) * slots.size;
  if (counts.doomed != 0) doomed_total += counts.doomed * slots.size;
  if (counts.freed != 0) freed_total += counts.freed * slots.size;
  heap.blocks[index].list = 0;
  heap.blocks[index].swept_in.store(sweep_epoch, std::memory_order_release);
  heap_hooks::on_destructors_due(Trace::whole, dying.span());
  relist(index);
}

}  // namespace

constinit std::uint32_t sweep_epoch = 0;

void begin_sweep() {
  ++sweep_epoch;
  heap_hooks::on_sweep_begin();
  for_each_class([](SlotClass& slot_class) { slot_class.lists.fill(kNoBlock); });
  for (const Half half : {Half::scanned, Half::pointer_free}) {
    const BlockSpan used = heap.used(half);
    std::fill(heap.block_flags + used.begin, heap.block_flags + used.end, 0);
  }
  blocks_to_sweep = BlockList::all();
  restart_sweep();
  for (Relaxed<Bytes>* total : {&live_total, &doomed_total, &freed_total}) *total = 0;
}

void sweep_if_needed(BlockIndex block) {
  SlotClass* slot_class = heap.blocks[block].slot_class.load(std::memory_order_acquire);
  if (slot_class == nullptr || is_swept(block)) return;
  const platform::Locked guard(*slot_class->lock);
  // If the block has changed hands since, it was swept on the way.
  if (!is_swept(block)) sweep_whole(block, *slot_class);
}

bool is_sweeping() { return claimed.load(std::memory_order_relaxed) < blocks_to_sweep.size(); }

bool sweep_some(std::size_t blocks) {
  const std::size_t total = blocks_to_sweep.size();
  if (!is_sweeping()) return false;
  const std::size_t first = std::min(claimed.fetch_add(blocks, std::memory_order_relaxed), total);
  const std::size_t end = std::min(first + blocks, total);
  for (std::size_t position = first; position < end; ++position) sweep_if_needed(blocks_to_sweep[position]);
  finished.fetch_add(end - first, std::memory_order_release);
  return true;
}

SweepTotals finish_sweep() {
  while (sweep_some(64)) {
  }
  while (finished.load(std::memory_order_acquire) < blocks_to_sweep.size()) platform::yield_processor();
  return {live_total, doomed_total, freed_total};
}

void restart_sweep() { claimed = finished = 0; }

bool YoungSweep::sweep(BlockIndex block) {
  const Slots slots = heap.slots_of(block);
  heap_hooks::on_destructors_due(Trace::young, sweep_unreached(slots, *class_of(block).type, Trace::young).span());

  // Doomed objects die at the next collection, so they take no survivor space and are promoted only as a last resort.
  const unsigned oldest_staying = std::min(tenuring_age_, slot_state::kOldestAge + 1);
  const ByteVector last_young_age = each(room_ > 0 ? static_cast<SlotState>(oldest_staying) : 0) - 2;
  platform::LaneCounter staying, promoting;
  const Counts counts = rewrite(slots, Trace::young, [&](ByteVector states, ByteVector is_kept, ByteVector is_doomed) {
    const ByteVector is_young = is_kept & slot_state::kIsYoung.matches(states);
    if (platform::lanes(is_young) == 0) return states;
    // Spent and disowned slots have no age, and stay young for as long as there is room.
    const ByteVector has_age = ~slot_state::kIsReclaimable.matches(states);
    const ByteVector ages = states & each(slot_state::kAgeMask) & has_age;
    platform::for_each_bit(platform::lanes(is_young & ~is_doomed),
                           [&](unsigned lane) { by_age[static_cast<SlotState>(ages[lane])] += slots.size; });
    const ByteVector stays = is_young & (is_doomed ? ages < slot_state::kOldestAge : ages <= last_young_age);
    staying.add(stays);
    promoting.add(is_young & ~stays);
    const ByteVector older = ((states & ~each(slot_state::kDoomed)) - has_age) | each(slot_state::kUnreached);
    return stays ? older : is_young ? (states & each(slot_state::kWhite)) | old_stage(states) : states;
  });

  const unsigned stayed = staying.total();
  const unsigned moved_up = promoting.total();
  room_ = saturating_sub(room_, saturating_sub(stayed, counts.doomed) * slots.size);
  promoted += moved_up * slots.size;
  totals.live += (stayed + moved_up - counts.doomed) * slots.size;
  totals.doomed += counts.doomed * slots.size;
  totals.freed += counts.freed * slots.size;
  heap.block_flags[block] = stayed != 0 ? block_flag::kYoung : 0;
  file(slots, counts);
  relist(block);
  return moved_up != 0;
}

}  // namespace gleaner::runtime
