// The slow path that every allocation shares: start-up, accounting, collecting in time, and trying again.
#pragma once

#include "runtime/allocation/sites.hpp"
#include "runtime/allocation/thread_heap.hpp"
#include "runtime/base/collector.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/heap/blocks.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::runtime {

/// Larger requests are refused at once.
inline constexpr Bytes kLargestRequest = Bytes{1} << 46;

extern constinit std::atomic<bool> started;
void start_runtime();
/// Reads the options and reserves the heap, unless that is done. Exits with a message if there is no room.
inline void ensure_started() {
  if (!started.load(std::memory_order_acquire)) [[unlikely]] {
    start_runtime();
  }
}

/// Reports what the thread has allocated to the ledger, and lets the collector act if the heap has grown enough.
void account_and_check(Bytes upcoming);

/// Calls `attempt()`, which gives an address or null, inside a NoStop, and collects for as long as that may help.
template <class Attempt>
[[gnu::always_inline]] inline Address allocate_with_retry(Bytes bytes, Attempt attempt) {
  if (allocating_heap->credit < static_cast<std::int64_t>(bytes)) account_and_check(bytes);
  for (unsigned failures = 1;; ++failures) {
    Address result;
    {
      const NoStop no_stop;
      result = attempt();
    }
    if (result || gate.depth != 0 || !collector::recover(bytes, failures)) [[likely]] {
      return sites::maybe_sample(result);
    }
  }
}

/// The fullest block of the class below `fill_limit`, or a new one, or kNoBlock. The caller holds the class's lock,
/// which this drops while it sweeps.
BlockIndex block_with_room(SlotClass& slot_class, unsigned fill_limit);

/// An object of its own blocks, of exactly `size` bytes.
Address allocate_large(SlotClass& slot_class, Bytes size, Bytes alignment, bool zeroed);

/// Makes the buffer's next free slots ready. False if it has none left.
bool prepare_slots(ThreadHeap& thread, AllocationBuffer& buffer);

/// Hands out the first of the buffer's next run of ready slots, and leaves the rest to the inline path.
inline Address take_run(AllocationBuffer& buffer, std::uint64_t& cursor) {
  const auto first = static_cast<Bytes>(__builtin_ctzll(buffer.ready));
  const std::uint64_t past = buffer.ready + (buffer.ready & -buffer.ready);
  const Bytes count = static_cast<Bytes>(63 - __builtin_clzll((past - 1) & ~past)) + 1 - first;
  buffer.ready &= past;
  const Address start = buffer.ready_address + first * buffer.slot_size;
  cursor = (start + buffer.slot_size).value() - (count - 1) * detail::cursor_count_unit;
  return start;
}

/// Gives the next slot if the buffer has a run ready, or else null. It makes no call. The caller is in a NoStop.
[[gnu::always_inline]] inline Address take_ready_run(std::size_t cursor) {
  ThreadHeap& thread = *allocating_heap;
  if (cursor >= thread.buffers.size() || thread.buffers[cursor].ready == 0) return {};
  return static_cast<std::int64_t>(thread.cursors[cursor]) >= 0
             ? take_run(thread.buffers[cursor], thread.cursors[cursor])
             : Address();
}

/// Gives the next slot of the class with this cursor, or null if the thread's buffer must be refilled first.
[[gnu::always_inline]] inline Address allocate_from_buffer(std::size_t cursor) {
  const NoStop no_stop;
  ThreadHeap& thread = *allocating_heap;
  if (cursor >= thread.buffers.size() || static_cast<std::int64_t>(thread.cursors[cursor]) < 0) return {};
  AllocationBuffer& buffer = thread.buffers[cursor];
  if (buffer.ready == 0 && (thread.credit <= 0 || !prepare_slots(thread, buffer))) return {};
  return take_run(buffer, thread.cursors[cursor]);
}

/// A zeroed slot of more than `bytes` for an array type, or of `bytes` for another.
Address allocate_collected(const Type& type, Bytes bytes, Bytes alignment);

/// `size` is a multiple of 8, and at least 16. Gives `start`, so that malloc can end in a jump to memset.
inline Address zero_slot(Address start, Bytes size) {
  char* bytes = start.as<char>();
  if (size <= 32) {
    std::memset(bytes, 0, 16);
    std::memset(bytes + size - 16, 0, 16);
  } else if (size <= 64) {
    std::memset(bytes, 0, 32);
    std::memset(bytes + size - 32, 0, 32);
  } else {
    asm("" : "+r"(size));  // Or the compiler, knowing a bound, picks a slow `rep stos` over libc's routine.
    return Address::of(std::memset(bytes, 0, size));
  }
  return start;
}

}  // namespace gleaner::runtime
