// malloc blocks, and freeing by hand.
#pragma once

#include "runtime/allocation.hpp"

namespace gleaner::runtime {

/// A reused malloc block is zeroed, so that stale pointers in it keep nothing. Where only leaks are at stake, this is
/// false, and only the start of a small block is.
extern constinit Relaxed<bool> scrub_wholly;

/// Zeroes a small block if `wholly`, and else its first 64 bytes, with no branch on a size that may be random.
[[gnu::always_inline]] inline Address scrub(Address start, Bytes size, bool wholly) {
  constexpr Bytes kAlways = 64;
  if (wholly && size > kAlways) return zero_slot(start, size);
  const Bytes last = std::min(size, kAlways) - 16;
  const Bytes middle = round_down(last / 2, 16);
  const auto zero = [&](Bytes at) { std::memset((start + at).as(), 0, 16); };
  zero(0);
  zero(middle);
  zero(last - middle);
  zero(last);
  return start;
}

/// From the thread's cache, or null. The caller is in a NoStop, and scrubs the block.
[[gnu::always_inline]] inline Address take_cached(unsigned size_class, Bytes slot_size) {
  ThreadHeap& thread = *allocating_heap;
  const unsigned count = thread.cached[size_class];
  const std::int64_t credit = thread.credit - static_cast<std::int64_t>(slot_size);
  if (count == 0 || credit < 0) [[unlikely]] {
    return {};
  }
  thread.credit = credit;
  thread.cached[size_class] = static_cast<std::uint8_t>(count - 1);
  const CachedSlot slot = thread.caches[size_class][count - 1];
  life::store(*slot.life, heap.new_life);
  if (!slot.address) __builtin_unreachable();
  return slot.address;
}

/// Frees a small malloc block into the thread's cache. False if anything is unusual. The caller is in a NoStop.
[[gnu::always_inline]] inline bool give_cached(Address address) {
  const Bytes offset = address - heap.base;
  if (offset >= heap.size) [[unlikely]] {
    return false;
  }
  const auto block = static_cast<BlockIndex>(offset / kBlockBytes);
  const unsigned size_class =
      (__atomic_load_n(&heap.activities[block], __ATOMIC_ACQUIRE) >> activity::kClassShift) - 1U;
  if (size_class >= detail::size_classes) [[unlikely]] {
    return false;
  }
  const Shape shape = heap.shape(block);
  const unsigned index = shape.slot_at(offset);
  Life* state = heap.lives_of(block, shape) + index;
  ThreadHeap& thread = *freeing_heap;
  const unsigned count = thread.cached[size_class];
  if (index * shape.slot_size != offset % kBlockBytes || !life::in_use(life::load(state)) ||
      count == thread.capacity[size_class]) [[unlikely]] {
    return false;
  }
  life::store(*state, life::kCached);
  thread.caches[size_class][count] = {address, state};
  thread.cached[size_class] = static_cast<std::uint8_t>(count + 1);
  return true;
}

/// A block with at least one spare byte, or null.
Address allocate_explicit(Kind kind, Bytes size, Bytes alignment, bool zeroed);

/// Zeroed, small uncollectable blocks of more than `size` bytes, from one block. Says how many, and never collects.
unsigned allocate_uncollectables(Bytes size, std::span<Address> blocks);

/// The object that starts at `address`, if the program may still use it.
Slot find_allocated(Address address);

/// Frees the object or block that starts at `address`, which is in the heap, and runs no destructor. Warns, and changes
/// nothing, if there is none. `call` names the program's call.
void free_by_hand(Address address, const char* call);

/// Whether a malloc block now holds `size` bytes where it lies.
bool resize_in_place(const Slot& slot, Bytes size);

/// The caller is in a NoStop, and the thread is the caller or has ended.
void flush_caches(ThreadHeap& thread);

}  // namespace gleaner::runtime
