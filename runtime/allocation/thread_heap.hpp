// What each thread keeps so that it can allocate and free without a lock.
// The owner uses it inside a NoStop, except for the cursors, which change in one instruction. Pauses empty it.
#pragma once

#include <sys/types.h>

#include <array>

#include "platform/own_memory.hpp"
#include "runtime/base/cursors.hpp"
#include "runtime/heap/blocks.hpp"
#include "runtime/heap/heap_map.hpp"
#include "runtime/references/deferred_frees.hpp"

namespace gleaner::runtime {

struct CachedSlot {
  Address address;
  SlotState* state;
};

/// A thread-local allocation buffer is a stretch of one block, whose free slots only this thread may take.
struct alignas(64) AllocationBuffer {
  /// There is a bit for each slot that is zeroed and young but in no run yet, counted from `ready_address`.
  std::uint64_t ready = 0;
  Address ready_address{};
  /// These are the states of the slots that it has yet to look at, which it does `stride` at a time.
  SlotState* next = nullptr;
  SlotState* end = nullptr;
  Address address{};  // The slot of `next` lies here.
  std::uint16_t slot_size = 0;
  std::uint16_t stride = 0;
  /// How many bytes to take next time. It starts small, so that threads share the block of a seldom-used type.
  std::uint16_t refill_size = 0;
  bool pristine = false;
  bool finalizable = false;
  bool blacklisted = false;
  bool active = false;  // The class is listed in `active_classes`.
};

/// Where a thread gets the malloc blocks of one size: first those that it has freed, which are likely to be in the
/// processor's cache, and then a run of slots that are scrubbed already. All are in the cached state.
struct alignas(32) Bin {
  CachedSlot* freed;
  std::uint16_t count;
  std::uint16_t capacity;
  std::uint16_t run_length;
  std::uint16_t slot_size;
  /// The run's first slot.
  CachedSlot next;
};

/// Cached slots of one heap block, from which a bin takes its runs.
struct Reserve {
  static constexpr unsigned kWords = 8;
  /// A bit for each slot, counted from `first`.
  std::array<std::uint64_t, kWords> words;
  CachedSlot first;
  std::uint8_t next_word, word_count;
  /// How many bytes to reserve next time. It starts small, so that a thread that allocates little holds little.
  std::uint16_t refill_size;
};

struct ThreadHeap {
  /// After the bins of the size classes come those of large blocks that take one heap block, two, and so on.
  static constexpr unsigned kLargeBins = 4, kBins = detail::size_classes + kLargeBins;

  std::array<Bin, kBins> bins{};
  /// Bytes that it may allocate before it must report to the ledger. It is negative when that is due.
  std::int64_t credit = -1;
  std::int64_t granted = -1;
  /// Bytes that it has yet to add to the ledger's `used_bytes`.
  Bytes unaccounted = 0;
  /// What it has added to the ledger's `allocated_bytes` since its runs were last dropped.
  Bytes allocated_lately = 0;
  std::array<Reserve, detail::size_classes> reserves{};
  /// Objects with destructors that it has made since it was last paced.
  unsigned unpaced = 0;

  BlockCache blocks;
  /// The ledger's `allocated_bytes` after this thread last added to it.
  Bytes total_seen = 0;

  std::uint64_t* cursors = nullptr;
  platform::OwnVector<AllocationBuffer> buffers;
  platform::OwnVector<std::uint32_t> active_classes;
  /// For the profile: the bytes from `granted` to the next sample, and the state of the generator that spaces them.
  std::int64_t until_sample = 0;
  Word random = 0;
  std::size_t malloc_shard = 0;
  /// The thread's id, or zero if that is unknown.
  pid_t owner = 0;

  /// Makes its next slow path report to the ledger.
  void end_credit() {
    if (credit >= 0) granted -= std::exchange(credit, -1) + 1;
  }
};

/// It is never null. Until the thread has a heap, one with no credit and no capacity stands in.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local ThreadHeap* allocating_heap;

/// The caller's heap, made at the first call. The caller is in a NoStop.
ThreadHeap& own_heap();
/// Gives the caller's heap, and makes sure that it has a table of cursors.
ThreadHeap& own_heap_with_cursors();
/// Adds what the thread has allocated to the ledger, and gives it new credit. It gets more if it asks for big blocks,
/// or if many threads allocate.
void account(ThreadHeap& thread, Bytes upcoming = 0);

/// Takes every thread's runs away, in a pause. Their unused slots stay young and unreached, so the next sweep frees
/// them. Gives the number of threads that have allocated 64 KiB or more since the last call.
unsigned drop_all_runs();
/// Empties every thread's malloc caches. Call it in a pause that is followed by a sweep, which frees those slots.
void drop_all_caches();

void lock_thread_heaps_for_fork();
void unlock_thread_heaps_after_fork(bool in_child);

}  // namespace gleaner::runtime
