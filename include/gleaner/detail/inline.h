// The part of the inline code that C and C++ share.
#pragma once

// NOLINTBEGIN(modernize-*): this is also C.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GLEANER_API __attribute__((__visibility__("default")))
// A call is always expanded, and taking the function's address gives the library's copy.
#define GLEANER_INLINE extern __inline__ __attribute__((__gnu_inline__, __always_inline__))

#ifdef __cplusplus
#define GLEANER_NOEXCEPT noexcept
extern "C" {
#else
#define GLEANER_NOEXCEPT
#endif

// A cursor holds the address of the next free slot, and above it the negated number of slots left.
#define GLEANER_CURSOR_COUNT_UNIT (UINT64_C(1) << 48)

/// Takes a zeroed slot from this thread's run, or gives false.
///
/// One instruction takes the slot and counts it, so a pause or a signal handler may come anywhere. From then on a
/// register holds the slot's address, at first under the count, which the collector masks off. The thread-local is read
/// here and not by the compiler, which might keep its address while a fiber moves to another thread.
GLEANER_INLINE bool gleaner_take_slot(size_t cursor, size_t slot_size, void** slot) GLEANER_NOEXCEPT {
  uint64_t taken = GLEANER_CURSOR_COUNT_UNIT + slot_size;
  __asm__ __volatile__(
      "movq gleaner_cursors@gottpoff(%%rip), %[slot]\n\t"
      "movq %%fs:(%[slot]), %[slot]\n\t"
      "xaddq %[taken], (%[slot],%[cursor],8)\n\t"
      "movabsq $0xffffffffffff, %[slot]\n\t"
      "andq %[taken], %[slot]"
      : [slot] "=&r"(*slot), [taken] "+&r"(taken)
      : [cursor] "r"(cursor)
      : "cc");
  return taken >> 63 != 0;
}

// The blocks of the C API are of two kinds, each with a cursor for every size class. Below this size, the classes go up
// in steps of 16 bytes.
#define GLEANER_INLINE_BLOCK_LIMIT 256

/// The first cursor of scanned blocks, and that of pointer-free ones. Each is zero until its first allocation, and the
/// cursors from zero are always empty.
extern GLEANER_API uint32_t gleaner_block_cursors[2];
/// `cursor` is the one that the inline path found empty, or zero if it tried none.
GLEANER_API void* gleaner_allocate_block(size_t size, bool pointer_free, size_t cursor) GLEANER_NOEXCEPT;

GLEANER_INLINE void* gleaner_take_block(size_t size, bool pointer_free) GLEANER_NOEXCEPT {
  size_t cursor = 0;
  if (__builtin_expect(size < GLEANER_INLINE_BLOCK_LIMIT, 1)) {
    void* slot;
    cursor = __atomic_load_n(&gleaner_block_cursors[pointer_free], __ATOMIC_RELAXED) + size / 16;
    if (__builtin_expect(gleaner_take_slot(cursor, size / 16 * 16 + 16, &slot), 1)) {
      if (!slot) __builtin_unreachable();
      return slot;
    }
  }
  return gleaner_allocate_block(size, pointer_free, cursor);
}

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)
