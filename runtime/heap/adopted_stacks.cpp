#include "runtime/heap/adopted_stacks.hpp"

#include "runtime/base/ledger.hpp"
#include "runtime/heap/blocks.hpp"

namespace gleaner::runtime {
namespace {

/// A pause orders it before any trace that must not miss a stack.
constinit Relaxed<bool> any_adopted;

}  // namespace

bool needs_adopting(Address address) {
  const Slot slot = heap.find(address);
  return slot && !heap.descriptor(slot.block).has(BlockDescriptor::kUnaligned | BlockDescriptor::kExplicit) &&
         !is_adopted_stack(slot);
}

void adopt_stack(Address address) {
  if (!needs_adopting(address)) return;
  if (const Slot slot = prepare_for_notes(address, BlockDescriptor::kAttached)) {
    heap.notes_of(slot) |= note::kStack;
    any_adopted = true;
  }
}

void for_each_adopted_stack(FunctionRef<void(const Slot&)> visit) {
  if (!any_adopted) return;
  const BlockList all = BlockList::all();
  for (std::size_t position = 0; position < all.size(); ++position) {
    const BlockIndex block = all[position];
    if (!heap.descriptor(block).has(BlockDescriptor::kAttached)) continue;
    heap.slots_of(block).for_each_in_use([&](const Slot& slot) {
      if (slot.block == block && is_adopted_stack(slot)) visit(slot);
    });
  }
}

}  // namespace gleaner::runtime
