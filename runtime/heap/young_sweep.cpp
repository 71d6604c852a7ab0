#include <algorithm>

#include "runtime/base/check.hpp"
#include "runtime/heap/block_sweep.hpp"
#include "runtime/heap/blocks.hpp"
#include "runtime/heap/hooks.hpp"
#include "runtime/heap/sweep.hpp"

namespace gleaner::runtime {

using namespace block_sweep;

bool YoungSweep::sweep_states(BlockIndex block, FreedBytes& freed) {
  const Slots slots = heap.slots_of(block);
  heap_hooks::on_destructors_due(Trace::young, sweep_unreached(slots, *class_of(block).type, Trace::young).span());

  // Doomed objects die at the next collection, so they take no survivor space and are promoted only as a last resort.
  const unsigned oldest_staying = std::min(tenuring_age_, slot_state::kOldestAge + 1);
  const ByteVector last_young_age = each(room_ > 0 ? static_cast<SlotState>(oldest_staying) : 0) - 2;
  // Spent and disowned slots have no age. They stay young while there is room, since they are about to go. But a
  // container's disowned storage may have a new owner.
  const ByteVector ageless_stay = each(class_of(block).type->has(detail::is_storage) ? 0 : 0xff);
  platform::LaneCounter staying, promoting;
  const Counts counts = rewrite(slots, Trace::young, [&](ByteVector states, ByteVector is_kept, ByteVector is_doomed) {
    const ByteVector is_young = is_kept & slot_state::kIsYoung.matches(states);
    if (platform::lanes(is_young) == 0) return states;
    const ByteVector has_age = ~slot_state::kIsReclaimable.matches(states);
    const ByteVector ages = states & each(slot_state::kAgeMask) & has_age;
    platform::for_each_bit(platform::lanes(is_young & ~is_doomed),
                           [&](unsigned lane) { by_age[static_cast<SlotState>(ages[lane])] += slots.size; });
    const ByteVector stays =
        is_young & (is_doomed ? ages < slot_state::kOldestAge : (ages <= last_young_age) & (has_age | ageless_stay));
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
  // A block that stays young keeps its size class here, so that free() stays on its fast path.
  const auto size_class = static_cast<std::uint8_t>(heap.block_flags[block] & block_flag::kClassMask);
  heap.block_flags[block] = stayed != 0 ? block_flag::kYoung | size_class : 0;
  freed.add(slots, counts);
  return moved_up != 0;
}

void YoungSweep::sweep(std::span<const BlockIndex> blocks, FunctionRef<void(BlockIndex)> on_promoted) {
  GLEANER_CHECK(is_in_pause(), "young blocks are swept in a pause");
  FreedBytes freed;
  for (const BlockIndex block : blocks) {
    if (sweep_states(block, freed)) on_promoted(block);
  }
  freed.move_to_ledger();

  // Other workers change the same lists. Neighbouring blocks often share a lock, which is then taken once.
  EmptyBlocks empty;
  for (auto next = blocks.begin(); next != blocks.end();) {
    platform::Lock& lock = *class_of(*next).lock;
    const platform::Locked guard(lock);
    for (; next != blocks.end() && class_of(*next).lock == &lock; ++next) relist(*next, empty);
  }
}

bool YoungSweep::sweep(BlockIndex block) {
  bool has_promoted = false;
  sweep({&block, 1}, [&](BlockIndex /*promoted*/) { has_promoted = true; });
  return has_promoted;
}

YoungSweep& YoungSweep::operator+=(const YoungSweep& other) {
  totals += other.totals;
  promoted += other.promoted;
  std::ranges::transform(by_age, other.by_age, by_age.begin(), std::plus());
  return *this;
}

}  // namespace gleaner::runtime
