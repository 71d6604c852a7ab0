// The slots that a thread keeps at hand for malloc and free. Callers are in a NoStop.
#pragma once

#include "runtime/allocation/allocation.hpp"

namespace gleaner::runtime {

/// A reused malloc block is zeroed, so that stale pointers in it keep nothing. Where only leaks are at stake, this is
/// false, and only the start of a small block is.
extern constinit Relaxed<bool> scrub_wholly;

/// The running total of what this thread's frees have taken off the bytes in use.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local Bytes freed_by_this_thread = 0;

/// Zeroes a small block if `wholly`, and else its first 64 bytes, with no branch on a size that may be random.
[[gnu::always_inline]] inline Address scrub(Address start, Bytes size, bool wholly) {
  constexpr Bytes kAlways = 64;
  Bytes scrubbed = wholly ? size : std::min(size, kAlways);
  asm("" : "+r"(scrubbed));  // Or the compiler branches on the size after all.
  if (scrubbed > kAlways) return zero_slot(start, scrubbed);
  const Bytes last = scrubbed - 16;
  const Bytes middle = round_down(last / 2, 16);
  const auto zero = [&](Bytes at) { std::memset((start + at).as(), 0, 16); };
  zero(0);
  zero(middle);
  zero(last - middle);
  zero(last);
  return start;
}

/// The bin has a run. The slot stays in the cached state.
[[gnu::always_inline]] inline CachedSlot take_from_run(Bin& bin) {
  const CachedSlot slot = bin.next;
  --bin.run_length;
  bin.next.address += bin.slot_size;
  bin.next.state += 1;
  return slot;
}

/// Gives the bin its reserve's next run. False if the reserve is used up.
bool start_run(Bin& bin, Reserve& reserve);

/// Which of a thread's bins takes a malloc block of this size, or kBins.
unsigned bin_for(const SlotClass& slot_class, Bytes size);

/// Gives a run to the bin of a small class that has none. False at the heap's limit.
bool refill_bin(ThreadHeap& thread, SlotClass& slot_class);
/// Makes up to `wanted` free slots cached, from one block, and sets their bits in `words`, which count from the slot
/// that it gives. That is none at the heap's limit.
Slot reserve_slots(SlotClass& slot_class, unsigned wanted, std::span<std::uint64_t> words);

/// Frees a malloc block into its bin. Its block is swept.
void cache_slot(ThreadHeap& thread, const Slot& slot, SlotClass& slot_class);
/// Makes all the thread's slots free. The thread is the caller, or has ended.
void flush_caches(ThreadHeap& thread);
/// Gives memory back to the system if much has been freed.
void trim_spare();

}  // namespace gleaner::runtime
