#include "runtime/allocation/allocation.hpp"

#include <cerrno>

#include "platform/message.hpp"
#include "platform/sanitizers.hpp"
#include "platform/seccomp.hpp"
#include "platform/x86_64/streaming.hpp"
#include "runtime/base/beacon.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/options.hpp"
#include "runtime/heap/blacklist.hpp"
#include "runtime/heap/sweep.hpp"
#include "runtime/references/destructor_pacing.hpp"

namespace gleaner::runtime {
namespace {

using platform::Locked;

/// A run is zeroed when it is taken, and should still be in the first-level cache when it is used.
constexpr Bytes kLongestRun = 2_KiB;
/// No more lines than the processor can wait for at once.
constexpr Bytes kMostPrefetched = 1536;
constexpr Bytes kFirstRefill = 512;
/// A thread waits for the marker once for each this much, also while samples bring it here far more often.
constexpr Bytes kBytesPerWait = 64_KiB;

[[gnu::tls_model("initial-exec")]] constinit thread_local Bytes unwaited = 0;

/// Once the thread has made a step's worth of objects with destructors, its credit ends, so that it comes to be paced.
void count_finalizable(ThreadHeap& thread, unsigned count, unsigned step) {
  thread.unpaced += count;
  if (thread.unpaced >= step) thread.end_credit();
}

/// Points the thread's buffer at the slots of `block` from `first` on, and gives the index after the last that it got.
unsigned fill_buffer(ThreadHeap& thread, const SlotClass& slot_class, BlockIndex block, unsigned first, Bytes size) {
  AllocationBuffer& buffer = thread.buffers[slot_class.id];
  if (!buffer.active) thread.active_classes.push_back(slot_class.id);
  const Slots slots = heap.slots_of(block);
  const unsigned end = std::min(slots.count, first + static_cast<unsigned>(size / slots.size) + 1);
  const Bytes longest = options.collect_every != 0 ? std::min(kLongestRun, options.collect_every / 4) : kLongestRun;
  buffer = {.next = slots.state + first,
            .end = slots.state + end,
            .address = slots[first].address,
            .slot_size = static_cast<std::uint16_t>(slots.size),
            .stride = static_cast<std::uint16_t>(std::clamp<Bytes>(longest * slots.count / kBlockBytes, 1, 64)),
            .refill_size = static_cast<std::uint16_t>(size),
            .pristine = heap.blocks[block].pristine,
            .finalizable = slot_class.type->is_finalizable(),
            .blacklisted = blacklist::has_any(block) && blacklist::may_pass_over(slots.size),
            .active = true};
  if (sites::is_sampling()) buffer.stride = sites::unaliased(buffer.stride, slots.count);
  return end;
}

/// Gives the thread's buffer more slots of the class. False at the heap's limit.
[[gnu::noinline]] bool refill_buffer(ThreadHeap& thread, SlotClass& slot_class) {
  constexpr std::uint8_t kFlags = block_flag::kYoung | block_flag::kAllocatedIn;
  const Bytes size = std::clamp<Bytes>(Bytes{thread.buffers[slot_class.id].refill_size} * 4, kFirstRefill, kBlockBytes);
  const unsigned fill_limit = ledger.fill_limits[slot_class.type->has(detail::scanned) ? 0 : 1];
  // A busy thread takes a whole new block, and so no lock, unless there are holes to fill.
  if (size == kBlockBytes && slot_class.listed_levels % (1U << fill_limit) == 0 && !is_sweeping()) {
    if (const BlockIndex block = add_block(slot_class, &thread.blocks); block != kNoBlock) {
      touch_block(block, kFlags);
      fill_buffer(thread, slot_class, block, 0, size);
      return true;
    }
  }
  const Locked guard(*slot_class.lock);
  if (slot_class.current == kNoBlock) {
    const BlockIndex block = block_with_room(slot_class, fill_limit);
    if (block == kNoBlock) return false;
    unlist(block);
    touch_block(block, kFlags);
    // If another thread set one meanwhile, the rest of that block waits for its sweep.
    slot_class.current = block;
    slot_class.next_slot = 0;
    // This block is likely to follow, and its first slots should not wait for memory.
    if (const BlockIndex next = fullest_block(slot_class, fill_limit); next != kNoBlock) {
      __builtin_prefetch(heap.slots_of(next).state, 1);
      for (Bytes ahead = 0; ahead < 512; ahead += 64) __builtin_prefetch((heap.start_of(next) + ahead).as(), 1);
    }
  }
  slot_class.next_slot = fill_buffer(thread, slot_class, slot_class.current, slot_class.next_slot, size);
  if (slot_class.next_slot == slot_class.slots_per_block) slot_class.current = kNoBlock;
  return true;
}

Address take_slot(SlotClass& slot_class) {
  ThreadHeap& thread = own_heap_with_cursors();
  if (void* slot = nullptr; static_cast<std::int64_t>(thread.cursors[slot_class.id]) < 0) {
    detail::take_slot(slot_class.id, slot_class.slot_size, slot);
    return Address::of(slot);
  }
  if (slot_class.id >= thread.buffers.size()) thread.buffers.resize(slot_class.id + 1);
  AllocationBuffer& buffer = thread.buffers[slot_class.id];
  while (buffer.ready == 0 && !prepare_slots(thread, buffer)) {
    if (!refill_buffer(thread, slot_class)) return {};
  }
  return take_run(buffer, thread.cursors[slot_class.id]);
}

/// Sweeps until `satisfied()` or a block is freed. The bound keeps one allocation short, and lets the heap grow by at
/// most one block for each 256 that turn out to be full.
template <class Satisfied>
void sweep_for_room(Satisfied satisfied) {
  constexpr unsigned kSteps = 16, kBlocksPerStep = 16;
  const Bytes before = block_pool::bytes_in_use();
  for (unsigned step = 0; step < kSteps && sweep_some(kBlocksPerStep); ++step) {
    if (satisfied(saturating_sub(before, block_pool::bytes_in_use()))) break;
  }
}

}  // namespace

constinit std::atomic<bool> started{false};

void start_runtime() {
  static constinit platform::Lock lock;
  const NoStop no_stop;
  const Locked guard(lock);
  if (started.load(std::memory_order_relaxed)) return;
  const int saved_errno = errno;
  platform::seccomp::notice_inherited_filter();
  load_options();
  if (!heap.reserve()) platform::fatal("no address space for a heap; raise `ulimit -v`");
  create_explicit_types();
  collector::start();
  errno = saved_errno;
  started.store(true, std::memory_order_release);
}

void account_and_check(Bytes upcoming) {
  {
    const NoStop no_stop;
    unwaited += static_cast<Bytes>(own_heap().granted - own_heap().credit);
    account(own_heap(), upcoming);
    shed_empty_pages();
  }
  if (allocating_heap->unpaced != 0 && gate.depth == 0)
    destructor_pacing::charge(std::exchange(allocating_heap->unpaced, 0));
  const bool may_wait = unwaited + upcoming >= kBytesPerWait;
  if (may_wait) unwaited = 0;
  const bool due = ledger.is_due(upcoming) || (may_wait && ledger.used() + upcoming >= ledger.pacing_trigger);
  if (due && gate.depth == 0) collector::checkpoint(upcoming);
}

BlockIndex block_with_room(SlotClass& slot_class, unsigned fill_limit) {
  BlockIndex block = fullest_block(slot_class, fill_limit);
  if (block == kNoBlock && is_sweeping()) {
    slot_class.lock->unlock();
    sweep_for_room([&](Bytes freed) {
      const Locked guard(*slot_class.lock);
      return freed > 0 || fullest_block(slot_class, fill_limit) != kNoBlock;
    });
    slot_class.lock->lock();
    block = fullest_block(slot_class, fill_limit);
  }
  if (block == kNoBlock) block = add_block(slot_class, &own_heap().blocks);
  return block != kNoBlock ? block : fullest_block(slot_class, kFillLevels);
}

Address allocate_large(SlotClass& slot_class, Bytes size, Bytes alignment, bool zeroed) {
  LargeObject object;
  const Address start = allocate_with_retry(size, [&] {
    ThreadHeap& thread = own_heap();
    sweep_for_room([&](Bytes freed) { return freed >= size; });
    const Locked guard(*slot_class.lock);
    object = add_large(slot_class, size, alignment);
    if (object.slot) thread.credit -= static_cast<std::int64_t>(size);
    if (object.slot && slot_class.type->is_finalizable() && destructor_pacing::step != 0)
      count_finalizable(thread, 1, destructor_pacing::step);
    return object.slot.address;
  });
  if (size >= 1_MiB) publish_counters();
  // This is outside the NoStop, since it may take milliseconds.
  if (zeroed && !object.dirty.empty()) {
    object.is_cold ? platform::zero_past_cache(object.dirty)
                   : void(std::memset(object.dirty.begin.as(), 0, object.dirty.size()));
  }
  if (start && platform::sanitizers::checks_races()) platform::sanitizers::forget_accesses(Range::sized(start, size));
  return start;
}

bool prepare_slots(ThreadHeap& thread, AllocationBuffer& buffer) {
  GLEANER_CHECK(is_in_no_stop() && buffer.ready == 0, "slots are prepared in a NoStop, once the last ones are used");
  const Bytes size = buffer.slot_size;
  const unsigned step = buffer.finalizable ? unsigned{destructor_pacing::step} : 0;
  const unsigned stride = step != 0 ? std::min<unsigned>(buffer.stride, step) : buffer.stride;
  SlotState* states = nullptr;
  while (buffer.ready == 0) {
    if (buffer.next == buffer.end) return false;
    const auto count = static_cast<unsigned>(std::min<std::ptrdiff_t>(buffer.end - buffer.next, stride));
    states = std::exchange(buffer.next, buffer.next + count);
    buffer.ready_address = std::exchange(buffer.address, buffer.address + count * size);
    buffer.ready = slot_state::kIsFree.find(states, count);
    if (buffer.blacklisted) buffer.ready &= ~blacklist::find(buffer.ready_address, size, count);
  }

  // Each slot is zeroed before its state is set, and x86 keeps that order, so a marker sees no stale trailer.
  const SlotState fresh = heap.new_state;
  const Address start = buffer.ready_address;
  const std::uint64_t ready = buffer.ready;
  Bytes taken = 0;
  if (size <= 32 && (ready & (ready + 1)) != 0) {
    // Small holes, whose lengths no branch predictor could guess.
    for (std::uint64_t rest = ready; rest != 0; rest &= rest - 1, taken += size) {
      const auto index = static_cast<Bytes>(__builtin_ctzll(rest));
      zero_slot(start + index * size, size);
      std::atomic_signal_fence(std::memory_order_release);
      states[index] = fresh;
    }
  } else {
    platform::for_each_bit_run(ready, [&](unsigned index, unsigned count) {
      if (!buffer.pristine) zero_slot(start + index * size, count * size);
      std::atomic_signal_fence(std::memory_order_release);
      platform::fill_bytes(states + index, fresh, count);
      taken += count * size;
    });
  }
  // What comes next arrives while the program fills these.
  __builtin_prefetch(buffer.next + 63, 1);
  for (Bytes ahead = 0; ahead < std::min(buffer.address - start, kMostPrefetched); ahead += 64) {
    __builtin_prefetch((buffer.address + ahead).as(), 1);
  }
  if (platform::sanitizers::checks_races()) {
    platform::for_each_bit_run(ready, [&](unsigned index, unsigned count) {
      platform::sanitizers::forget_accesses(Range::sized(start + index * size, count * size));
    });
  }
  if (options.verify) {
    const Slot first = heap.find(start);
    platform::for_each_bit_run(
        ready, [&](unsigned index, unsigned count) { record_births(first.block, first.index + index, count); });
  }
  thread.unaccounted += taken;
  thread.credit -= static_cast<std::int64_t>(taken);
  if (step != 0) count_finalizable(thread, static_cast<unsigned>(std::popcount(ready)), step);
  return true;
}

Address allocate_collected(const Type& type, Bytes bytes, Bytes alignment) {
  if (bytes > kLargestRequest) return {};
  SlotClass& slot_class = class_for(type, bytes, alignment);
  if (slot_class.is_large()) {
    return allocate_large(slot_class, round_up(bytes + (type.has(detail::array) ? 1 : 0), detail::smallest_slot),
                          alignment, true);
  }
  return allocate_with_retry(slot_class.slot_size, [&] { return take_slot(slot_class); });
}

}  // namespace gleaner::runtime
