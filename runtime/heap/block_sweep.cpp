#include "runtime/heap/block_sweep.hpp"

#include "runtime/base/ledger.hpp"
#include "runtime/base/options.hpp"
#include "runtime/heap/hooks.hpp"
#include "runtime/heap/sweep.hpp"

namespace gleaner::runtime::block_sweep {
namespace {

/// A block is often noted for the sake of one slot, such as a sample of the profile, so most groups of slots have none.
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

}  // namespace

SlotSets sweep_unreached(const Slots& slots, const Type& type, Trace trace) {
  // This planted fault spares only pointer-free objects. Others would point at freed ones, which is another fault.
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

void FreedBytes::add(const Slots& slots, Counts counts) {
  Block& block = heap.blocks[slots.block];
  block.pristine = false;
  block.free_slots = static_cast<std::uint16_t>(slots.count - counts.kept);
  dead_ += counts.freed * slots.size;
  cached_ += counts.uncached * slots.size;
}

void FreedBytes::move_to_ledger() {
  if (dead_ + cached_ == 0) return;
  ledger.used_bytes -= dead_ + std::exchange(cached_, 0);
  ledger.add_reclaimed(std::exchange(dead_, 0));
}

}  // namespace gleaner::runtime::block_sweep
