// What the inline code and libgleaner.so agree on. Programs have all of it compiled in, and so also
// <gleaner/gc.h>. A change that such a program would not survive needs a new GLEANER_ABI in cmake/library.cmake.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "gleaner/gc.h"

namespace gleaner::detail {

inline constexpr std::size_t block_bytes = 32768;
inline constexpr std::size_t smallest_slot = 16;
inline constexpr std::size_t largest_slot = block_bytes / 2;
inline constexpr std::size_t size_classes = 52;
/// A single object up to this size may fill its slot, unless it can move.
inline constexpr std::size_t largest_without_spare = 64;

/// Steps of 16 bytes, then eight steps per doubling, then the largest sizes that fit a block n times.
inline constexpr auto slot_sizes = [] {
  std::array<std::uint16_t, size_classes> sizes{};
  std::size_t next = 0;
  for (unsigned size = 16, step = 16; size <= 2048; size += step) {
    sizes[next++] = static_cast<std::uint16_t>(size);
    if (size == 16 * step) step *= 2;
  }
  for (const unsigned per_block : {14U, 12U, 11U, 10U, 9U, 8U, 7U, 6U, 5U, 4U, 3U, 2U}) {
    sizes[next++] = static_cast<std::uint16_t>(block_bytes / per_block / 32 * 32);
  }
  return sizes;
}();
static_assert(slot_sizes.back() == largest_slot);

/// Indexed by size / 16: the first class whose slots are larger than that size, which leaves a spare byte, so that a
/// pointer to the end of an array still points into its slot.
inline constexpr auto class_above = [] {
  std::array<std::uint8_t, largest_slot / 16> classes{};
  std::uint8_t found = 0;
  for (std::size_t index = 0; index < classes.size(); ++index) {
    if (slot_sizes[found] <= index * 16) ++found;
    classes[index] = found;
  }
  return classes;
}();

enum type_flag : std::uint32_t {
  scanned = 1,
  unaligned = 2,  // May hold a pointer at any byte offset.
  array = 4,
  movable = 8,
  soft_cell = 16,
  self_arming = 32,  // A `collected`, whose constructor writes the trailer.
  skips_destructor = 64,
  has_trailing = 128,  // An `array` that is one object, followed by elements of another type.
  is_storage = 256,    // An `array` that belongs to a container, which constructs and destroys the elements.
};

/// The last word of a slot whose type has a destructor. Zero until construction ends and again once destruction begins.
/// In between it is the argument of `destroy`: the number of elements, or where a `collected` base lies.
using trailer = std::uint64_t;

/// `count` pointers, starting `offset` bytes into an element.
struct field_run {
  std::size_t offset;
  std::size_t count;
};

/// The runtime copies it, so that it outlives dlclose.
struct type_info {
  /// Index of the type's first cursor. The runtime writes it at the first allocation; cursors from 0 are always empty.
  std::uint32_t first_class;
  std::uint32_t flags;
  std::size_t size;
  std::size_t alignment;
  /// Zero for arrays, whose slot depends on their length.
  std::size_t slot_size;
  void (*destroy)(void* slot, trailer armed) noexcept;
  /// A function signature that contains "T = " and the type's name.
  const char* (*signature)() noexcept;
  /// Gives the number of declared runs, and writes them unless `runs` is null.
  std::size_t (*list_fields)(field_run* runs) noexcept;
};

inline constexpr std::uint64_t cursor_count_unit = GLEANER_CURSOR_COUNT_UNIT;

using weak_handle = ::gleaner_weak;

/// Starts an uncollectable block. The runtime frees the block after the call.
struct action {
  void (*run)(action* self) noexcept;
};

struct weak_table;

extern "C" {
/// Gives a zeroed slot of more than `bytes` (arrays) or of the type's slot size, or null. `cursor` is the index that
/// the inline path found empty.
GLEANER_API void* gleaner_allocate(type_info* type, std::size_t bytes, std::size_t cursor) noexcept;
GLEANER_API void* gleaner_allocate_aligned(type_info* type, std::size_t bytes, std::size_t alignment) noexcept;
GLEANER_API void* gleaner_slot_end(const void* object) noexcept;
GLEANER_API void* gleaner_allocate_uncollectable(std::size_t bytes, std::size_t alignment) noexcept;
GLEANER_API void gleaner_arm(const volatile void* object, trailer armed) noexcept;
GLEANER_API void gleaner_adopt(const void* base) noexcept;
GLEANER_API void gleaner_delete(const volatile void* object) noexcept;
/// As gleaner_configure(), for a text that need not end in a zero.
GLEANER_API bool gleaner_configure_text(const char* text, std::size_t size, char* message,
                                        std::size_t message_size) noexcept;

GLEANER_API void gleaner_when_reclaimed(const volatile void* target, action* then) noexcept;
GLEANER_API bool gleaner_on_heap(const volatile void* pointer) noexcept;
GLEANER_API weak_table* gleaner_table_create() noexcept;
GLEANER_API void gleaner_table_clear(weak_table* table) noexcept;
GLEANER_API void gleaner_table_destroy(weak_table* table) noexcept;
GLEANER_API void gleaner_table_set(weak_table* table, const volatile void* key, const volatile void* value) noexcept;
GLEANER_API void* gleaner_table_get(weak_table* table, const volatile void* key) noexcept;
GLEANER_API bool gleaner_table_erase(weak_table* table, const volatile void* key) noexcept;
GLEANER_API std::size_t gleaner_table_size(weak_table* table) noexcept;
/// Unlike gleaner_table_get(), it tells a null value from a missing entry.
GLEANER_API bool gleaner_table_find(weak_table* table, const volatile void* key, void** value) noexcept;
/// Gives the number of keys, and writes as many as there is room for.
GLEANER_API std::size_t gleaner_table_keys(weak_table* table, weak_handle* keys, std::size_t room) noexcept;
}
using ::gleaner_free;

[[gnu::always_inline]] inline bool take_slot(std::size_t cursor, std::size_t slot_size, void*& slot) noexcept {
  return gleaner_take_slot(cursor, slot_size, &slot);
}

}  // namespace gleaner::detail
