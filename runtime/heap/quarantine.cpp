#include "runtime/heap/quarantine.hpp"

#include "platform/message.hpp"
#include "runtime/base/options.hpp"
#include "runtime/heap/blocks.hpp"
#include "runtime/heap/lost_blocks.hpp"
#include "runtime/heap/sweep.hpp"

namespace gleaner::runtime {
namespace {

struct Quarantine {
  /// The trace before this sweep did not know of a hidden block, which may lead to blocks of any size.
  Relaxed<std::uint32_t> reprieved_sweep;
  /// The size of the leaks that the sweep in progress has spared.
  Relaxed<Bytes> being_counted;
  /// The size of those that the last sweep spared, the part of them that is in memory, and that part a sweep earlier.
  /// The collector lock guards these.
  Bytes counted = 0, resident = 0, resident_before = 0;
};
constinit Quarantine leaks;

constexpr Notes kUnderWatch = note::kQuarantineMask | note::kFoundAgain;
constexpr const char* kCameBack = "seems to have come back to";

bool may_hold_guard_page(const Slot& slot) { return slot.size >= kPageBytes && heap_has_guard_pages; }

/// Of the first page only: the rest of a big block may never have been touched.
std::uint64_t checksum(const Slot& slot) {
  std::uint64_t sum = 0;
  const Address end = slot.address + std::min(slot.size, kPageBytes);
  for (Address at = slot.address; at < end; at += sizeof(Word)) sum = std::rotl(sum, 7) + at.load();
  return sum * (slot.address.value() | 1);
}

void learn(BlockIndex block, const char* action) {
  SlotClass& slot_class = class_of(block);
  if (slot_class.hides_pointers.exchange(true)) return;
  for (SlotClass& twin : slot_class.type->classes) {
    if (twin.size_class == slot_class.size_class) twin.hides_pointers = true;
  }
  leaks.reprieved_sweep = sweep_epoch;
  platform::warn(
      "the program %s a block of %s %zu bytes to which no pointer could be found, so it hides pointers; "
      "blocks of that size will not be reclaimed",
      action, slot_class.is_large() ? "at least" : "under",
      slot_class.is_large() ? detail::largest_slot : slot_class.slot_size);
}

/// A pointer leads to a block that has been lost. One that does so twice running is unlikely to be a stale word that a
/// deeper stack frame has uncovered. Where blocks are reclaimed, a false alarm would keep them for good, so it takes
/// more.
void note_found_again(const Slot& slot) {
  Notes& notes = heap.notes_of(slot);
  if (options.leaks == LeakPolicy::report && (notes & note::kFoundAgain) != 0) learn(slot.block, kCameBack);
  notes = static_cast<Notes>((notes & ~note::kQuarantineMask) | note::kFoundAgain);
}

/// Gives the size of those that it dooms.
Bytes doom_leaks(const Slots& slots) {
  Block& block = heap.blocks[slots.block];
  std::uint64_t before = 0;
  std::uint64_t after = 0;
  Bytes doomed = 0;
  const auto is_leak = [](const Slot& slot) {
    return dead_after(Trace::whole).matches(*slot.state) && !slot_state::kIsReclaimable.matches(*slot.state);
  };
  if (block.noted) {
    slots.for_each(slot_state::kIsOld, [&](const Slot& slot) {
      if (!heap.has_note(slot, kUnderWatch)) return;
      if (heap.has_note(slot, note::kQuarantineMask) && !may_hold_guard_page(slot)) before += checksum(slot);
      if (!is_leak(slot)) note_found_again(slot);
    });
    if (before != block.checksum && !may_hold_guard_page(slots[0])) learn(slots.block, "wrote to");
  }
  const bool keep_all =
      options.leaks == LeakPolicy::report || leaks.reprieved_sweep == sweep_epoch || may_hold_guard_page(slots[0]);
  if (keep_all || options.quarantine > 0) {
    slots.for_each(dead_after(Trace::whole), [&](const Slot& slot) {
      if (!is_leak(slot)) return;
      const unsigned held = heap.notes_of(slot) & note::kQuarantineMask;
      if (held >= options.quarantine && !keep_all) return;
      make_noted(slots.block);
      heap.notes_of(slot) &= ~note::kFoundAgain;
      if (held < note::kQuarantineMask) ++heap.notes_of(slot);
      *slot.state |= slot_state::kDoomed;
      doomed += slot.size;
      if (!may_hold_guard_page(slot)) after += checksum(slot);
    });
  }
  block.checksum = after;
  return doomed;
}

}  // namespace

constinit Relaxed<bool> heap_has_guard_pages;

void quarantine_leaks(const Slots& slots) {
  const Bytes lost = options.leaks == LeakPolicy::swap ? lost_blocks::spare(slots) : doom_leaks(slots);
  if (lost != 0) leaks.being_counted += lost;
}

void check_not_quarantined(const Slot& slot, const char* action) {
  if (options.leaks == LeakPolicy::swap) return;
  if (heap.has_note(slot, kUnderWatch)) learn(slot.block, action);
}

void check_never_lost(FunctionRef<bool(const Slot&)> is_reachable) {
  if (options.leaks != LeakPolicy::report) return;
  for_each_block([&](BlockIndex block, const SlotClass&) {
    if (!heap.blocks[block].noted) return;
    heap.slots_of(block).for_each_in_use([&](const Slot& slot) {
      if (heap.has_note(slot, kUnderWatch) && is_reachable(slot)) learn(block, kCameBack);
    });
  });
}

void count_leaks() {
  leaks.resident_before = leaks.resident;
  leaks.counted = leaks.being_counted.exchange(0);
  ledger.leaked_bytes += leaks.counted - std::exchange(leaks.resident, leaks.counted);
}

void note_swapped(Bytes size) {
  leaks.resident -= size;
  ledger.swapped_bytes += size;
}

SparedLeaks spared_leaks() {
  if (options.leaks != LeakPolicy::swap) return {};
  return {leaks.counted, saturating_sub(leaks.resident, leaks.resident_before)};
}

}  // namespace gleaner::runtime
