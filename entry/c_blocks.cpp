// The blocks of the C API. A block is a collected array of bytes that never moves.

#define GLEANER_NO_INLINE
#include <array>
#include <cstring>

#include "entry/finalizers.hpp"
#include "gleaner/allocate.hpp"
#include "runtime/allocation/allocation.hpp"

using namespace gleaner;

namespace {

using runtime::heap;

static_assert(detail::slot_sizes[GLEANER_INLINE_BLOCK_LIMIT / 16 - 1] == GLEANER_INLINE_BLOCK_LIMIT,
              "the inline path works out these size classes by itself");

/// C does not say whether a block holds a packed struct, so a pointer may lie at any offset, as in a malloc block.
constinit std::array<detail::type_info, 2> block_types{{
    {0, detail::array | detail::scanned | detail::unaligned, 1, 1, 0, nullptr,
     []() noexcept { return "gleaner_malloc"; }, nullptr},
    {0, detail::array, 1, 1, 0, nullptr, []() noexcept { return "gleaner_malloc_pointer_free"; }, nullptr},
}};

[[gnu::noinline]] void register_blocks(bool pointer_free) {
  runtime::ensure_started();
  runtime::type_of(block_types[pointer_free]);
  // A thread that reads this goes on to use only its own cursors, so no ordering is needed.
  __atomic_store_n(&gleaner_block_cursors[pointer_free], detail::first_cursor(block_types[pointer_free]),
                   __ATOMIC_RELAXED);
}

bool is_block(const runtime::Slot& slot, bool pointer_free) {
  return runtime::type_of(slot).classes[0].id == detail::first_cursor(block_types[pointer_free]);
}

}  // namespace

constinit std::uint32_t gleaner_block_cursors[2] = {};

void* gleaner_allocate_block(size_t size, bool pointer_free, size_t cursor) noexcept {
  if (__atomic_load_n(&gleaner_block_cursors[pointer_free], __ATOMIC_RELAXED) == 0) register_blocks(pointer_free);
  if (cursor != 0) return detail::gleaner_allocate(&block_types[pointer_free], size, cursor);
  return size <= runtime::kLargestRequest ? detail::take_array_slot(block_types[pointer_free], size) : nullptr;
}

void* gleaner_malloc(size_t size) noexcept { return gleaner_take_block(size, false); }
void* gleaner_malloc_pointer_free(size_t size) noexcept { return gleaner_take_block(size, true); }

// A block's size is not recorded. Instead, its slot is kept zero beyond that size.
void* gleaner_realloc(void* object, size_t size) noexcept {
  if (object == nullptr) return gleaner_malloc(size);
  const runtime::Slot slot = heap.find(Address::of(object));
  if (!slot.in_use() || slot.address != Address::of(object) || !(is_block(slot, false) || is_block(slot, true))) {
    platform::warn("gleaner_realloc(%p): no block from gleaner_malloc starts there; ignored", object);
    return nullptr;
  }
  if (size < slot.size && (size >= slot.size / 2 || slot.size <= 64)) {
    std::memset((slot.address + size).as(), 0, slot.size - size);
    return object;
  }
  // The old block is left to the collector, so a copy of the pointer that the program still has does no harm.
  void* moved = gleaner_take_block(size, is_block(slot, true));
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, object, std::min(size, slot.size));
  entry::move_finalizer(slot, Address::of(moved));
  keep_alive(object);
  return moved;
}
