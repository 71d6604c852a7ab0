// Gleaner, a conservative garbage collector. This header is the API for C99 and later: see docs/c-api.md.
#pragma once

#include "gleaner/detail/inline.h"

// NOLINTBEGIN(modernize-*): this is also C.
#ifdef __cplusplus
extern "C" {
#endif

// Allocation

/// A zeroed, collected block that is aligned to 16 bytes. Null at the heap's limit.
GLEANER_API void* gleaner_malloc(size_t size) GLEANER_NOEXCEPT;
/// The same, for a block that never holds a pointer. The collector does not read it.
GLEANER_API void* gleaner_malloc_pointer_free(size_t size) GLEANER_NOEXCEPT;
/// Resizes a block from either, and zeroes what it adds. The block keeps its kind and its finalizer, and may move. A
/// null `object` gives a new block. On failure it gives null, and leaves `object` as it was.
GLEANER_API void* gleaner_realloc(void* object, size_t size) GLEANER_NOEXCEPT;
/// Frees a block now, which is never required. Its finalizer does not run. `object` may be null.
GLEANER_API void gleaner_free(const volatile void* object) GLEANER_NOEXCEPT;

/// Calls `finalizer(object, data)` once, where destructors run, after `object` has become unreachable. Both are still
/// intact then. It replaces an earlier finalizer of the object, and a null one removes that.
GLEANER_API void gleaner_set_finalizer(void* object, void (*finalizer)(void* object, void* data),
                                       void* data) GLEANER_NOEXCEPT;

// Weak references

/// A reference that does not keep its target. It may be copied and stored anywhere, and is empty when zeroed.
typedef struct gleaner_weak {
  /// The address of the runtime's record, under a count that tells its present use from earlier ones. For a target
  /// outside the heap it is zero, and `offset` is the address.
  uint64_t entry;
  uintptr_t offset;
} gleaner_weak;

GLEANER_API gleaner_weak gleaner_weak_make(const volatile void* target) GLEANER_NOEXCEPT;
/// The target, or null once it is unreachable or freed.
GLEANER_API void* gleaner_weak_get(gleaner_weak reference) GLEANER_NOEXCEPT;

/// Whether both were made from the same target. Like the hash, it does not change when they clear.
static inline bool gleaner_weak_equal(gleaner_weak a, gleaner_weak b) GLEANER_NOEXCEPT {
  return a.entry == b.entry && a.offset == b.offset;
}

static inline size_t gleaner_weak_hash(gleaner_weak reference) GLEANER_NOEXCEPT {
  const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);
  const uint64_t mixed = (reference.entry * golden_ratio ^ reference.offset) * golden_ratio;
  return mixed ^ mixed >> 32;
}

// Control

/// Collects the whole heap, waits for the finalizers and destructors, and gives spare memory back.
GLEANER_API void gleaner_collect(void) GLEANER_NOEXCEPT;
/// Does the collector's due work on this thread, pauses included, for about that long at most. True if none is left.
GLEANER_API bool gleaner_collect_for(int64_t nanoseconds) GLEANER_NOEXCEPT;

/// Between these two, no pause starts unless the heap is at its limit or the program asks for one. Pairs may nest.
GLEANER_API void gleaner_begin_no_pause(void) GLEANER_NOEXCEPT;
GLEANER_API void gleaner_end_no_pause(void) GLEANER_NOEXCEPT;

/// Runs pending finalizers and destructors on this thread, and says how many ran.
GLEANER_API size_t gleaner_run_destructors(void) GLEANER_NOEXCEPT;
/// The same, but it starts none after that long.
GLEANER_API size_t gleaner_run_destructors_for(int64_t nanoseconds) GLEANER_NOEXCEPT;
/// Makes the collector's threads start no more finalizers or destructors, as under `destructors=manual`, and waits for
/// those that are running. False if one has still not ended after that long.
GLEANER_API bool gleaner_stop_destructors(int64_t nanoseconds) GLEANER_NOEXCEPT;

/// Counts memory that objects own, and that the collector cannot see, toward the next collection. Pass the negated
/// size when that memory is freed.
GLEANER_API void gleaner_add_external_bytes(ptrdiff_t change) GLEANER_NOEXCEPT;

/// Sets options, in the spelling of GLEANER_OPTIONS. If any is refused, it changes nothing, gives false, and writes the
/// reason to `message`, which may be null. GLEANER_MESSAGE_SIZE bytes hold any reason.
GLEANER_API bool gleaner_configure(const char* options, char* message, size_t message_size) GLEANER_NOEXCEPT;
#define GLEANER_MESSAGE_SIZE 400

/// `*pointer` is reachable at least until this call.
static inline __attribute__((__always_inline__)) void gleaner_keep_alive(const volatile void* pointer)
    GLEANER_NOEXCEPT {
  __asm__ __volatile__("" : : "r"(pointer) : "memory");
}

// Statistics

/// The members mean the same as those of gleaner::statistics. Later versions add theirs at the end.
typedef struct gleaner_statistics {
  uint64_t young_collections;
  uint64_t concurrent_cycles;
  uint64_t full_collections;
  uint64_t live_bytes;
  uint64_t heap_bytes;
  uint64_t moved_bytes;
  uint64_t mixed_collections;
  uint64_t skipped_collections;
  uint64_t allocated_bytes;
  uint64_t reclaimed_bytes;
  uint64_t promoted_bytes;
  uint64_t destructors_run;
  uint64_t pauses;
  int64_t total_pause_ns;
  int64_t longest_pause_ns;
  int64_t total_stall_ns;
  int64_t longest_stall_ns;
} gleaner_statistics;

/// Call it as `gleaner_stats(&result, sizeof result)`.
GLEANER_API void gleaner_stats(gleaner_statistics* result, size_t size) GLEANER_NOEXCEPT;

// The library defines GLEANER_NO_INLINE where it makes its own copies of these.
#ifndef GLEANER_NO_INLINE
GLEANER_INLINE void* gleaner_malloc(size_t size) GLEANER_NOEXCEPT { return gleaner_take_block(size, false); }
GLEANER_INLINE void* gleaner_malloc_pointer_free(size_t size) GLEANER_NOEXCEPT {
  return gleaner_take_block(size, true);
}
#endif

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)
