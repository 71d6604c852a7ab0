// The steps from a word that points into the heap to an item on a tracer's mark stack. Only the tracer uses this.
#pragma once

#include "collectors/phases/scan.hpp"
#include "runtime/heap/types.hpp"

namespace gleaner::collectors {

/// What a trace does to the objects that it finds. collectors/phases/unreached.hpp explains the last two.
enum class Purpose : std::uint8_t {
  /// Marks the unmarked.
  mark,
  /// Dooms the dead, and reports the marked objects that have been given the doomed bit so that they are watched.
  doom,
  /// Disowns malloc blocks, and the objects on the way to them. Only plain, aligned pointers count.
  disown,
};

/// An object to scan, as one word: its address, its size above that, and two flags.
using Item = Word;
inline constexpr unsigned kItemSizeShift = 48;
/// The object may hold pointers at any byte offset.
inline constexpr Word kUnalignedItem = Word{1} << 63;
/// The object is a malloc block. Slots are aligned, so this bit of the address is free.
inline constexpr Word kMallocItem = 1;
inline constexpr unsigned kExplicitShift = std::countr_zero(BlockDescriptor::kExplicit);

/// Sets `item` to zero if the object needs no scan. `Words` is a word or a vector of words.
template <class Words>
[[gnu::always_inline]] inline void make_item(Words& item, const Words& object, const Words& size, const Words& flags) {
  static_assert(BlockDescriptor::kScanned == 1 && BlockDescriptor::kUnaligned == 2);
  item = (object | size << kItemSizeShift | flags >> 1 << 63 | (flags >> kExplicitShift & kMallocItem)) & -(flags & 1);
}
inline Item item_for(Word object, Word size, Word flags) {
  Word item = 0;
  make_item(item, object, size, flags);
  return item;
}

inline Range range_of(Item item) {
  return Range::sized(Address(item & runtime::kAddressMask & ~kMallocItem), (item & ~kUnalignedItem) >> kItemSizeShift);
}

/// Selects the bits of a word that a trace takes for an address. Tagged words do not count for disowning.
constexpr Word address_mask(Purpose purpose) { return purpose == Purpose::disown ? ~Word{0} : runtime::kAddressMask; }

/// Finds the state and the item of the small object at an offset in the heap. It holds copies of the tables' addresses,
/// so that they stay in registers, and it treats a block's descriptor as one word.
struct SlotTables {
  static constexpr Bytes kBlockBytes = runtime::kBlockBytes;
  static constexpr unsigned kSlotSizeShift = 8 * offsetof(BlockDescriptor, slot_size),
                            kTierShift = 8 * offsetof(BlockDescriptor, tier),
                            kFlagsShift = 8 * offsetof(BlockDescriptor, flags);
  /// These lookups hold for a block that has the first of these flags, and not the second.
  static constexpr Word kChecked = BlockDescriptor::kSmall | BlockDescriptor::kAttached;

  [[nodiscard]] Word descriptor_at(Bytes offset) const {
    return __atomic_load_n(descriptors + offset / kBlockBytes, __ATOMIC_RELAXED);
  }
  static Word index_at(Bytes offset, Word descriptor) {
    return Word{static_cast<std::uint32_t>(offset % kBlockBytes)} * static_cast<std::uint32_t>(descriptor) >> 32;
  }
  [[nodiscard]] Word state_at(Bytes offset, Word descriptor) const {
    return state_table + ((offset / kBlockBytes + slot_table_bias) << (descriptor >> kTierShift & 0xff)) +
           index_at(offset, descriptor);
  }
  [[nodiscard]] Word item_at(Bytes offset, Word descriptor) const {
    const Word size = descriptor >> kSlotSizeShift & 0xffff;
    return item_for(base + round_down(offset, kBlockBytes) + index_at(offset, descriptor) * size, size,
                    descriptor >> kFlagsShift);
  }

  const Word base = heap.base.value();
  const Word state_table = Address::of(heap.state_table).value();
  const Bytes slot_table_bias = heap.slot_table_bias;
  const Word* const descriptors = Address::of(heap.descriptors).as<Word>();
};

/// Whether the object that starts at `start` is the storage of a container on gleaner::allocator.
inline bool is_storage(Address start) {
  const runtime::SlotClass* slot_class = heap.blocks[heap.block_at(start)].slot_class.load(std::memory_order_acquire);
  return slot_class != nullptr && slot_class->type->has(detail::is_storage);
}

/// Changes the states of the objects that a trace finds.
template <Purpose Aim>
struct Claimer {
  /// Disowning stops at an object with a destructor, since that destructor frees the object's malloc blocks.
  static constexpr std::uint8_t kIgnored = Aim == Purpose::disown ? BlockDescriptor::kDestructible : 0;

  [[nodiscard]] platform::BytePattern unclaimed() const {
    return Aim == Purpose::mark ? unreached_by(trace) : dead_after(trace);
  }
  /// Gives one bit for each state that claim() might change.
  [[nodiscard]] std::uint64_t candidates(const SlotState* states, unsigned count) const {
    if constexpr (Aim != Purpose::disown) return unclaimed().find(states, count);
    return kAllObjects.find(states, count) & ~slot_state::kIsReclaimable.find(states, count);
  }
  /// Says whether the object is now the caller's to scan. Its state is at `where`. The program may free it meanwhile
  /// only if its item has kMallocItem.
  [[nodiscard]] bool claim(Word where, Item item) const {
    SlotState& state = *Address(where).as<SlotState>();
    const bool is_malloc = (item & kMallocItem) != 0;
    if constexpr (Aim != Purpose::disown) {
      return slot_state::flip_if(state, unclaimed(), Aim == Purpose::mark ? bit_of(trace) : slot_state::kDoomed,
                                 concurrent && is_malloc);
    }
    const SlotState before = slot_state::load(&state);
    const bool unreached = unreached_by(trace).matches(before);
    if (!slot_state::in_use(before) || slot_state::kIsReclaimable.matches(before)) return false;
    // What is still reachable is traced in its turn, by the collection that finds it dead.
    if (!unreached && !is_malloc && (item == 0 || !is_storage(range_of(item).begin))) return false;
    const auto after = static_cast<SlotState>((before & ~slot_state::kAgeMask) | slot_state::kDisowned);
    return slot_state::replace(state, before, after, concurrent) && unreached;
  }

  const Trace trace;
  const bool concurrent;
};

}  // namespace gleaner::collectors
