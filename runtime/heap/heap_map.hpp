// The heap's address range and its side tables: from any word to the slot that it points into.
//
// The range has two halves, for objects that may hold pointers and for those that cannot, so that write tracking passes
// the second by. Both are cut into blocks. A block holds equal slots of one class, or part of one large object.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "gleaner/detail/abi.hpp"
#include "platform/function_ref.hpp"
#include "platform/sync.hpp"
#include "platform/units.hpp"
#include "runtime/base/relaxed.hpp"
#include "runtime/heap/slot_state.hpp"

namespace gleaner::runtime {

inline constexpr Bytes kBlockBytes = detail::block_bytes;
inline constexpr unsigned kPagesPerBlock = kBlockBytes / kPageBytes;
inline constexpr unsigned kMostSlots = kBlockBytes / detail::smallest_slot;
inline constexpr std::uint8_t kLowestTier = 6, kHighestTier = 11;
static_assert(1U << kHighestTier == kMostSlots);
/// Programs keep tags above this, and so does a thread's cursor.
inline constexpr Word kAddressMask = (Word{1} << 48) - 1;

using BlockIndex = std::uint32_t;
inline constexpr BlockIndex kNoBlock = ~BlockIndex{0};

/// One word holds all that a marker needs of a block, so it never sees half of a reuse. An unused block's is zero.
struct alignas(8) BlockDescriptor {
  static constexpr std::uint8_t kScanned = 1;
  static constexpr std::uint8_t kUnaligned = 2;  // Pointers count at any byte offset.
  static constexpr std::uint8_t kLarge = 4;
  static constexpr std::uint8_t kExplicit = 8;   // The program frees the slots by hand.
  static constexpr std::uint8_t kAttached = 16;  // A slot may be the key of a weak map, or an adopted stack.
  static constexpr std::uint8_t kSmall = 32;     // The block holds equal slots.
  static constexpr std::uint8_t kDestructible = 64;
  static constexpr std::uint8_t kMovable = 128;

  /// This is 2^32 / slot_size, rounded up. In a large object it says how many blocks back the first one is.
  std::uint32_t reciprocal;
  std::uint16_t slot_size;
  /// The block's states take 2^tier bytes. Each tier has a table, so that the states of few slots lie close together.
  std::uint8_t tier;
  std::uint8_t flags;

  static constexpr std::uint32_t reciprocal_of(Bytes size) {
    return static_cast<std::uint32_t>(((Word{1} << 32) + size - 1) / size);
  }
  [[nodiscard]] bool has(std::uint8_t flag) const { return (flags & flag) != 0; }
  [[nodiscard]] unsigned slot_at(Bytes offset) const {
    return static_cast<unsigned>((offset % kBlockBytes) * reciprocal >> 32);
  }
};

struct SlotClass;
struct Handle;

/// The rest of what is known of a block, or of a large object at its first block. The class's lock guards it.
struct alignas(64) Block {
  /// It is null if unused. Sweepers and markers read it without a lock, so it is stored last, with release.
  std::atomic<SlotClass*> slot_class;
  /// The epoch of the last sweep. It is stored with release, since readers then rely on that sweep without the lock.
  std::atomic<std::uint32_t> swept_in;
  BlockIndex next, previous;
  /// The count is exact for malloc blocks. For others it dates from the last sweep.
  std::uint16_t free_slots;
  /// Which of the class's lists holds it, plus one. It means nothing until the block is swept.
  std::uint8_t list;
  /// Some slot has notes or a handle, which free() and the sweeper must look at. It is read without the lock.
  std::atomic<bool> noted;
  /// Its free slots are known to be zero.
  bool pristine;
  /// The value that `free_slots` had when the block's empty pages were last given to the system.
  std::uint16_t shed_with;
  /// How much had been allocated, in blocks, when a large object last started here. It outlasts the object.
  std::uint32_t used_at;
  /// The size of a large object, spare byte included. Markers read it without the lock.
  std::atomic<Bytes> large_size;
  /// It is null, or has an entry for each slot. The references' lock guards it as well.
  Handle** handles;
  /// It sums the contents of the quarantined slots. Under leaks=swap, runtime/heap/lost_blocks.cpp keeps counts here.
  std::uint64_t checksum;
  /// With verify=on, this has the value of `heap.protections` when each slot was taken.
  std::uint32_t* births;
};

static_assert(sizeof(Block) == 64);

/// What happened to a block since the last collection. It is written under the class's lock, and read without.
namespace block_flag {
/// The block may hold young or cached slots.
inline constexpr std::uint8_t kYoung = 1;
inline constexpr std::uint8_t kAllocatedIn = 2;
/// The bits above those hold the size class plus one, if free() may take its fast path.
inline constexpr unsigned kClassShift = 2;
inline constexpr std::uint8_t kClassMask = 0xfc;
}  // namespace block_flag

enum class Half : std::uint8_t { scanned, pointer_free };

struct BlockSpan {
  BlockIndex begin, end;
};

struct Slot {
  Address address;
  Bytes size;
  SlotState* state;
  BlockIndex block;
  unsigned index;

  explicit operator bool() const { return state != nullptr; }
  [[nodiscard]] Range range() const { return Range::sized(address, size); }
  [[nodiscard]] bool in_use() const { return state != nullptr && slot_state::in_use(slot_state::load(state)); }
  [[nodiscard]] bool is_spent() const { return slot_state::kIsSpent.matches(slot_state::load(state)); }
  [[nodiscard]] detail::trailer& trailer() const {
    return *(address + size - sizeof(detail::trailer)).as<detail::trailer>();
  }
};

/// The slots of one block. A large object counts as one slot.
struct Slots {
  Address start;
  Bytes size;
  SlotState* state;
  BlockIndex block;
  unsigned count;

  Slot operator[](unsigned index) const { return {start + index * size, size, state + index, block, index}; }
  template <class Visit>
  void for_each(platform::BytePattern pattern, Visit visit) const {
    platform::for_each_match(state, 0, count, pattern, [&](unsigned index) { visit((*this)[index]); });
  }
  /// One bit for each of the 64 slots from `first` on.
  [[nodiscard]] std::uint64_t find(platform::BytePattern pattern, unsigned first) const {
    return pattern.find(state + first, count - first);
  }
  template <class Visit>
  void for_each_in_use(Visit visit) const {
    for_each(slot_state::kIsOld, visit);
    for_each(slot_state::kIsYoung, visit);
  }
};

struct HeapMap {
  // reserve() sets these. Until then `size` is zero, and no address is in the heap. fit_within() may lower `size`.
  Address base;
  Bytes size = 0;
  std::atomic<BlockDescriptor>* descriptors = nullptr;
  SlotState* state_table = nullptr;
  /// Added to a block's index, it sets the tiers' tables apart. It is the first block_count().
  Bytes slot_table_bias = 0;
  std::uint8_t* block_flags = nullptr;
  /// The state of a new object. It changes in pauses, and when a cycle is abandoned, after which either value will do.
  Relaxed<SlotState> new_state = slot_state::kNew;
  /// It is set in a cycle's first pause, and cleared once its markers have stopped.
  std::atomic<bool> is_marked_concurrently = false;
  Block* blocks = nullptr;
  Notes* notes = nullptr;
  /// About as much as the process may map of the heap. The pool's lock guards it.
  Bytes room = 0;
  /// One past the highest block ever used in each half. It only grows, under the pool's lock. The store is a release,
  /// since readers go on to the tables below it.
  std::array<std::atomic<BlockIndex>, 2> tops{};
  /// Counts the times that pages were write-protected, for the verifier.
  std::atomic<std::uint32_t> protections = 0;

  [[nodiscard]] bool reserve();
  /// Unmaps what is not in use, for a lower RLIMIT_AS. The heap is quiet, and the caller holds the pool's lock.
  /// No block of the scanned half lies beyond `used_end`, unless that is null.
  void fit_within(Bytes limit, Bytes hard_limit, Address used_end);
  /// Lets the heap grow without mprotect, which a seccomp filter is about to forbid.
  void prepare_for_filter() const;
  /// Makes the pages of `range` accessible, with the table entries that large objects need.
  [[nodiscard]] bool commit(Range range) const;
  /// Makes the states and notes of a block of small slots accessible.
  [[nodiscard]] bool commit_slots(BlockIndex block, unsigned tier) const;
  /// The lock under which pages are committed. It comes after the pool's and the arenas'.
  static platform::Lock& lock_for_fork();
  /// Visits what is mapped of the heap and its tables, in a pause. Under RLIMIT_AS, other memory may lie between.
  void for_each_mapping(FunctionRef<void(Range)> visit) const;

  [[nodiscard]] Bytes block_count() const { return size / kBlockBytes; }
  /// Calls `visit` with each accessible stretch of the blocks' states and notes.
  void for_each_slot_table(BlockSpan span, FunctionRef<void(Range)> visit) const;
  [[nodiscard]] bool contains(Address address) const { return address - base < size; }
  [[nodiscard]] Range range() const { return Range::sized(base, size); }
  [[nodiscard]] Range range(Half half) const {
    return Range::sized(base + (half == Half::scanned ? 0 : size / 2), size / 2);
  }
  [[nodiscard]] Half half_of(Address address) const {
    return address - base < size / 2 ? Half::scanned : Half::pointer_free;
  }
  [[nodiscard]] Range range(BlockSpan span) const { return {start_of(span.begin), start_of(span.end)}; }
  [[nodiscard]] BlockIndex block_at(Address address) const {
    return static_cast<BlockIndex>((address - base) / kBlockBytes);
  }
  [[nodiscard]] Address start_of(BlockIndex block) const { return base + block * kBlockBytes; }
  [[nodiscard]] BlockSpan used(Half half) const {
    return {block_at(range(half).begin), tops[static_cast<unsigned>(half)].load(std::memory_order_acquire)};
  }
  [[nodiscard]] BlockDescriptor descriptor(BlockIndex block) const {
    return descriptors[block].load(std::memory_order_acquire);
  }
  [[nodiscard]] SlotState* states_of(BlockIndex block, BlockDescriptor descriptor) const {
    return state_table + ((block + slot_table_bias) << descriptor.tier);
  }
  [[nodiscard]] Notes& notes_of(const Slot& slot) const { return notes[slot.state - state_table]; }
  /// Reads without touching the table's page unless it is in use.
  [[nodiscard]] bool has_note(const Slot& slot, Notes note) const {
    return blocks[slot.block].noted && (notes_of(slot) & note) != 0;
  }

  /// Gives the slots of a block. Any block of a large object gives that object, and an unused block gives none.
  [[nodiscard]] Slots slots_of(BlockIndex block) const {
    const BlockDescriptor found = descriptor(block);
    if (found.has(BlockDescriptor::kLarge)) {
      block -= found.reciprocal;
      return {start_of(block), blocks[block].large_size.load(std::memory_order_relaxed), states_of(block, found), block,
              1};
    }
    const auto count = static_cast<unsigned>(kBlockBytes * found.reciprocal >> 32);
    return {start_of(block), found.slot_size, states_of(block, found), block, count};
  }

  /// The slot that `address` points into, in whatever state.
  [[nodiscard]] Slot find(Address address) const {
    if (!contains(address)) return {};
    const Slots slots = slots_of(block_at(address));
    if (slots.count <= 1) return slots.count == 1 ? slots[0] : Slot{};
    const unsigned index = descriptor(slots.block).slot_at(address - base);
    return index < slots.count ? slots[index] : Slot{};
  }
};

extern constinit HeapMap heap;

/// The blocks in use at one moment, numbered without a gap so that threads can share them out.
class BlockList {
 public:
  constexpr BlockList() = default;
  static BlockList all() { return {heap.used(Half::scanned), heap.used(Half::pointer_free)}; }

  [[nodiscard]] std::size_t size() const { return (low_.end - low_.begin) + (high_.end - high_.begin); }
  BlockIndex operator[](std::size_t position) const {
    return static_cast<BlockIndex>(position < low_.end ? position : position - low_.end + high_.begin);
  }

 private:
  BlockList(BlockSpan low, BlockSpan high) : low_(low), high_(high) {}
  BlockSpan low_{}, high_{};
};

/// Calls `visit(block, slot_class)` for each block of small slots and the first block of each large object.
template <class Visit>
void for_each_block(Visit visit) {
  const BlockList all = BlockList::all();
  for (std::size_t position = 0; position < all.size(); ++position) {
    const BlockIndex block = all[position];
    if (SlotClass* slot_class = heap.blocks[block].slot_class.load(std::memory_order_acquire))
      visit(block, *slot_class);
  }
}

}  // namespace gleaner::runtime
