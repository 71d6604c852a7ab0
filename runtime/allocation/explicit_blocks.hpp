// malloc blocks, and freeing by hand.
#pragma once

#include "runtime/allocation/allocation.hpp"
#include "runtime/allocation/malloc_cache.hpp"
#include "runtime/heap/sweep.hpp"

namespace gleaner::runtime {

/// The state of the small block that starts at `offset` in the heap, if the program may free it, or else null.
[[gnu::always_inline]] inline SlotState* state_to_free(Bytes offset, BlockDescriptor descriptor) {
  const unsigned index = descriptor.slot_at(offset);
  SlotState* state = heap.states_of(static_cast<BlockIndex>(offset / kBlockBytes), descriptor) + index;
  const SlotState found = slot_state::load(state);
  if (index * descriptor.slot_size != offset % kBlockBytes || !slot_state::in_use(found) ||
      slot_state::kIsSpent.matches(found)) [[unlikely]] {
    return nullptr;
  }
  if (state == nullptr) __builtin_unreachable();
  return state;
}

/// Frees a small malloc block for a destructor. It gives false if anything is unusual. The caller is in a NoStop.
[[gnu::always_inline]] inline bool defer_free(Address address) {
  constexpr std::uint8_t kWanted = BlockDescriptor::kSmall | BlockDescriptor::kExplicit;
  const Bytes offset = address - heap.base;
  if (offset >= heap.size) [[unlikely]] {
    return false;
  }
  const auto block = static_cast<BlockIndex>(offset / kBlockBytes);
  const BlockDescriptor descriptor = heap.descriptor(block);
  if ((descriptor.flags & kWanted) != kWanted || !is_swept(block) || heap.blocks[block].noted) [[unlikely]] {
    return false;
  }
  SlotState* state = state_to_free(offset, descriptor);
  if (state == nullptr) return false;
  heap.is_marked_concurrently.load(std::memory_order_relaxed)
      ? slot_state::make_spent(*state)
      : slot_state::store(*state, slot_state::load(state) | slot_state::kSpent);
  return true;
}

/// Frees one into the thread's bin, for other callers. Gives false if anything is unusual. The caller is in a NoStop.
[[gnu::always_inline]] inline bool give_cached(Address address) {
  const Bytes offset = address - heap.base;
  if (offset >= heap.size) [[unlikely]] {
    return false;
  }
  const auto block = static_cast<BlockIndex>(offset / kBlockBytes);
  const unsigned size_class =
      (__atomic_load_n(&heap.block_flags[block], __ATOMIC_ACQUIRE) >> block_flag::kClassShift) - 1U;
  if (size_class >= detail::size_classes) [[unlikely]] {
    return false;
  }
  SlotState* state = state_to_free(offset, heap.descriptor(block));
  Bin& bin = allocating_heap->bins[size_class];
  const unsigned count = bin.count;
  if (state == nullptr || count == bin.capacity) [[unlikely]] {
    return false;
  }
  bin.freed[count] = {address, state};
  bin.count = static_cast<std::uint16_t>(count + 1);
  slot_state::store(*state, slot_state::kCached);
  return true;
}

/// Gives a block with at least one spare byte, or null.
Address allocate_explicit(Kind kind, Bytes size, Bytes alignment, bool zeroed);

/// Takes zeroed uncollectable blocks of over `size` bytes from one heap block, and says how many. It never collects.
unsigned allocate_uncollectables(Bytes size, std::span<Address> blocks);

/// The object that starts at `address`, if the program may still use it.
Slot find_allocated(Address address);

/// Frees the object or block that starts at `address`, which is in the heap, and runs no destructor. Warns, and changes
/// nothing, if there is none. `call` names the program's call.
void free_by_hand(Address address, const char* call);

/// Whether a malloc block now holds `size` bytes where it lies.
bool resize_in_place(const Slot& slot, Bytes size);

}  // namespace gleaner::runtime
