#include "runtime/explicit_blocks.hpp"

#include "platform/message.hpp"
#include "runtime/quarantine.hpp"
#include "runtime/references.hpp"
#include "runtime/sweep.hpp"

namespace gleaner::runtime {
namespace {

using platform::Locked;

constexpr Bytes kCacheBytesPerClass = 64_KiB;
/// As much freed memory as this, or an eighth of the heap, waits for reuse. The rest goes back to the system.
constexpr Bytes kSpareKept = 64_MiB;

unsigned size_class_of(const SlotClass& slot_class) {
  return static_cast<unsigned>(&slot_class - slot_class.type->classes.data());
}

void ensure_cache(ThreadHeap& thread, unsigned size_class) {
  if (thread.capacity[size_class] != 0) return;
  const Bytes capacity = std::min<Bytes>(kCacheBytesPerClass / detail::slot_sizes[size_class], ThreadHeap::kMostCached);
  thread.caches[size_class] = static_cast<CachedSlot*>(platform::own_allocate(capacity * sizeof(CachedSlot)));
  thread.capacity[size_class] = static_cast<std::uint8_t>(capacity);
}

/// Makes up to `wanted` free slots cached, from one block, and puts them in `slots` with the lowest last.
unsigned take_free_slots(SlotClass& slot_class, CachedSlot* slots, unsigned wanted) {
  const Locked guard(*slot_class.lock);
  const BlockIndex block = block_with_room(slot_class, kFillLevels);
  if (block == kNoBlock) return 0;
  const Slots all = heap.slots_of(block);
  const unsigned count = std::min<unsigned>(wanted, heap.blocks[block].free_slots);
  unsigned left = count;
  for (unsigned at = 0; left > 0; at += 64) {
    for (std::uint64_t free = life::kIsFree.find(all.life + at, all.count - at); free != 0 && left > 0;
         free &= free - 1) {
      const Slot slot = all[at + static_cast<unsigned>(std::countr_zero(free))];
      life::store(*slot.life, life::kCached);
      slots[--left] = {slot.address, slot.life};
    }
  }
  heap.blocks[block].free_slots -= static_cast<std::uint16_t>(count);
  touch_block(block, activity::kYoung | activity::kAllocatedIn);
  relist(block);
  ledger.used_bytes += count * all.size;
  return count;
}

Address take_explicit(SlotClass& slot_class) {
  ThreadHeap& thread = own_heap();
  CachedSlot slot{};
  if (slot_class.type->kind == Kind::malloc) {
    const unsigned size_class = size_class_of(slot_class);
    std::uint8_t& cached = thread.cached[size_class];
    if (cached == 0) {
      ensure_cache(thread, size_class);
      cached = static_cast<std::uint8_t>(
          take_free_slots(slot_class, thread.caches[size_class], thread.capacity[size_class] / 2U));
      if (cached == 0) return {};
    }
    slot = thread.caches[size_class][--cached];
  } else if (take_free_slots(slot_class, &slot, 1) == 0) {
    return {};
  }
  record_births(heap.block_at(slot.address), heap.find(slot.address).index, 1);
  life::store(*slot.life, heap.new_life);
  thread.credit -= static_cast<std::int64_t>(slot_class.slot_size);
  return slot.address;
}

void trim_spare() {
  block_pool::trim(std::max({kSpareKept, block_pool::bytes_in_use() / 8,
                             saturating_sub(block_pool::bytes_expected(), block_pool::bytes_in_use())}),
                   kSpareKept / 2);
}

/// Frees the `count` slots that have been cached longest.
void flush_cache(ThreadHeap& thread, unsigned size_class, unsigned count) {
  if (count == 0) return;
  CachedSlot* slots = thread.caches[size_class];
  const SlotClass& slot_class = explicit_type(Kind::malloc).classes[size_class];
  {
    const Locked guard(*slot_class.lock);
    for (unsigned index = 0; index < count; ++index) {
      const BlockIndex block = heap.block_at(slots[index].address);
      life::store(*slots[index].life, life::kFree);
      ++heap.blocks[block].free_slots;
      if (index + 1 == count || heap.block_at(slots[index + 1].address) != block) relist(block);
    }
  }
  ledger.used_bytes -= count * slot_class.slot_size;
  std::copy(slots + count, slots + thread.cached[size_class], slots);
  thread.cached[size_class] -= static_cast<std::uint8_t>(count);
  trim_spare();
}

void cache_slot(ThreadHeap& thread, const Slot& slot, SlotClass& slot_class) {
  const std::uint8_t touched = __atomic_load_n(&heap.activities[slot.block], __ATOMIC_RELAXED);
  if (heap.blocks[slot.block].noted ? (touched & activity::kYoung) == 0 : touched >> activity::kClassShift == 0) {
    const Locked guard(*slot_class.lock);
    touch_block(slot.block, activity::kYoung);
  }
  const unsigned size_class = size_class_of(slot_class);
  ensure_cache(thread, size_class);
  if (thread.cached[size_class] == thread.capacity[size_class])
    flush_cache(thread, size_class, thread.capacity[size_class] / 2U);
  life::store(*slot.life, life::kCached);
  thread.caches[size_class][thread.cached[size_class]++] = {slot.address, slot.life};
}

void free_slot(const Slot& slot, SlotClass& slot_class) {
  ledger.used_bytes -= slot.size;
  {
    const Locked guard(*slot_class.lock);
    life::store(*slot.life, life::kFree);
    if (slot_class.is_large()) {
      release_block(slot.block);
    } else if (slot_class.type->is_explicit()) {
      ++heap.blocks[slot.block].free_slots;
      relist(slot.block);
    } else {
      touch_block(slot.block, activity::kYoung);  // A thread may have a claim on the block, so its sweep lists it.
      ledger.extra_weight += slot.size;
    }
  }
  trim_spare();
}

/// The roots may still reach what a dead object's destructor frees, so the next trace decides.
void defer(const Slot& slot, SlotClass& slot_class) {
  if (!slot_class.type->is_explicit()) return;
  if (!heap.blocks[slot.block].noted) {
    const Locked guard(*slot_class.lock);
    make_noted(slot.block);
  }
  heap.notes_of(slot) = note::kDeferred;
}

void refuse(Address address, const char* call) {
  const Slot slot = heap.find(address);
  if (slot.in_use() && slot.address != address) {
    platform::warn("invalid %s(%p): it points %zu bytes into a block; ignored", call, address.as(),
                   address - slot.address);
  } else {
    platform::warn("double free or invalid %s(%p): no block in use starts there; ignored", call, address.as());
  }
}

}  // namespace

constinit Bytes scrub_limit = kUnlimited;

Address allocate_explicit(Kind kind, Bytes size, Bytes alignment, bool zeroed) {
  ensure_started();
  if (size > kLargestRequest) return {};
  SlotClass& slot_class = class_for(explicit_type(kind), size, alignment);
  zeroed |= size <= scrub_limit;
  if (slot_class.is_large())
    return allocate_large(slot_class, round_up(size + 1, detail::smallest_slot), alignment, zeroed);
  const Address start = allocate_with_retry(slot_class.slot_size, [&] { return take_explicit(slot_class); });
  if (start && zeroed) zero_slot(start, slot_class.slot_size);
  return start;
}

Slot find_allocated(Address address) {
  const Slot slot = heap.find(address);
  return slot.address == address && slot.in_use() && !heap.has_note(slot, note::kDeferred) ? slot : Slot{};
}

void free_by_hand(Address address, const char* call) {
  const NoStop no_stop;
  ThreadHeap& thread = own_heap();
  if (const Slot unswept = heap.find(address)) sweep_if_needed(unswept.block);
  const Slot slot = find_allocated(address);
  if (!slot) return refuse(address, call);

  SlotClass& slot_class = class_of(slot.block);
  if (slot_class.type->destroy != nullptr) slot.trailer() = 0;
  if (heap.has_note(slot, note::kPending)) return;  // The destructor queue still refers to it.
  if (heap.blocks[slot.block].noted) {
    check_not_quarantined(slot, "freed");
    forget_references(slot);
    heap.notes_of(slot) = 0;
  }
  if (DeferredFrees::active()) {
    defer(slot, slot_class);
  } else if (slot_class.type->kind == Kind::malloc && !slot_class.is_large()) {
    cache_slot(thread, slot, slot_class);
  } else {
    free_slot(slot, slot_class);
  }
}

bool resize_in_place(const Slot& slot, Bytes size) {
  if (!heap.shape(slot.block).has(Shape::kLarge)) {
    if (heap.blocks[slot.block].noted) check_not_quarantined(slot, "resized");
    return size < slot.size && (size >= slot.size / 2 || slot.size <= 64);
  }
  if (size < detail::largest_slot || size > kLargestRequest) return false;
  size = round_up(size + 1, detail::smallest_slot);
  const Bytes growth = saturating_sub(size, slot.size);
  if (allocating_heap->credit < static_cast<std::int64_t>(growth)) settle_and_check(growth);
  LargeObject resized;
  {
    const NoStop no_stop;
    ThreadHeap& thread = own_heap();
    sweep_if_needed(slot.block);
    check_not_quarantined(slot, "resized");
    const Locked guard(*class_of(slot.block).lock);
    resized = resize_large(slot, size);
    if (resized.slot) thread.credit -= static_cast<std::int64_t>(growth);
  }
  if (size <= scrub_limit && !resized.dirty.empty()) std::memset(resized.dirty.begin.as(), 0, resized.dirty.size());
  if (growth != 0) sites::maybe_sample(resized.slot.address, growth);
  // A huge block cannot give up its end, which is better than a copy unless most of it would go.
  return resized.slot || (growth == 0 && size >= slot.size / 2);
}

void flush_caches(ThreadHeap& thread) {
  for (unsigned size_class = 0; size_class < detail::size_classes; ++size_class) {
    flush_cache(thread, size_class, thread.cached[size_class]);
  }
}

}  // namespace gleaner::runtime
