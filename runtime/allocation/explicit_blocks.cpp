#include "runtime/allocation/explicit_blocks.hpp"

#include "platform/message.hpp"
#include "runtime/base/options.hpp"
#include "runtime/heap/lost_blocks.hpp"
#include "runtime/heap/quarantine.hpp"
#include "runtime/heap/sweep.hpp"
#include "runtime/references/early_release.hpp"
#include "runtime/references/references.hpp"

namespace gleaner::runtime {
namespace {

using platform::Locked;

Address hand_out(ThreadHeap& thread, const SlotClass& slot_class, CachedSlot slot) {
  if (options.verify) record_births(heap.block_at(slot.address), heap.find(slot.address).index, 1);
  slot_state::store(*slot.state, heap.new_state);
  thread.credit -= static_cast<std::int64_t>(slot_class.slot_size);
  return slot.address;
}

Address take_explicit(SlotClass& slot_class) {
  ThreadHeap& thread = own_heap();
  if (slot_class.type->kind != Kind::malloc) {
    std::uint64_t bit = 0;
    const Slot first = reserve_slots(slot_class, 1, {&bit, 1});
    const auto index = static_cast<Bytes>(std::countr_zero(bit));
    return first ? hand_out(thread, slot_class, {first.address + index * first.size, first.state + index}) : Address();
  }
  Bin& bin = thread.bins[slot_class.size_class];
  if (bin.count == 0 && !refill_bin(thread, slot_class)) return {};
  return hand_out(thread, slot_class, bin.count != 0 ? bin.freed[--bin.count] : take_from_run(bin));
}

Address take_cached_large(const SlotClass& slot_class, Bytes size) {
  const NoStop no_stop;
  ThreadHeap& thread = *allocating_heap;
  const unsigned bin = bin_for(slot_class, size);
  if (bin == ThreadHeap::kBins || thread.bins[bin].count == 0) return {};
  const CachedSlot slot = thread.bins[bin].freed[--thread.bins[bin].count];
  const BlockIndex block = heap.block_at(slot.address);
  thread.unaccounted += size - heap.slots_of(block).size;
  thread.credit -= static_cast<std::int64_t>(size);
  heap.blocks[block].large_size.store(size, std::memory_order_relaxed);
  record_births(block, 0, 1);
  __atomic_store_n(slot.state, SlotState{heap.new_state}, __ATOMIC_RELEASE);  // As in add_large().
  return slot.address;
}

Address allocate_explicit_large(SlotClass& slot_class, Bytes size, Bytes alignment, bool zeroed) {
  if (allocating_heap->credit < static_cast<std::int64_t>(size)) account_and_check(size);
  const Address cached = slot_class.type->kind == Kind::malloc && alignment <= kBlockBytes
                             ? take_cached_large(slot_class, size)
                             : Address();
  if (!cached) return allocate_large(slot_class, size, alignment, zeroed);
  return sites::maybe_sample(zeroed ? zero_slot(cached, size) : cached);
}

void free_slot(const Slot& slot, SlotClass& slot_class) {
  ledger.used_bytes -= slot.size;
  if (slot_class.type->is_explicit()) freed_by_this_thread += slot.size;
  {
    const Locked guard(*slot_class.lock);
    slot_state::store(*slot.state, slot_state::kFree);
    if (slot_class.is_large()) {
      release_block(slot.block);
    } else if (slot_class.type->is_explicit()) {
      ++heap.blocks[slot.block].free_slots;
      relist(slot.block);
    } else {
      touch_block(slot.block, block_flag::kYoung);  // A thread may have a buffer on the block, so its sweep lists it.
      ledger.extra_weight += slot.size;
    }
  }
  trim_spare();
}

/// Whether the slot must stay in use until a trace finds it unreachable.
bool must_defer(const Slot& slot, const SlotClass& slot_class) {
  // Other dying objects, and the roots, may still reach what a destructor frees.
  if (DeferredFrees::active()) return true;
  // Markers buffer small collected objects with plain stores, which would undo a free.
  return !slot_class.type->is_explicit() &&
         (slot.is_spent() || (!slot_class.is_large() && heap.is_marked_concurrently.load(std::memory_order_relaxed)));
}

Slot find_in_tables(Address address) {
  const Slot slot = heap.find(address);
  if (slot.address != address || !slot.in_use()) return {};
  // An object may be deleted after the collector has queued its destructor.
  return !slot.is_spent() || !heap.descriptor(slot.block).has(BlockDescriptor::kExplicit) ? slot : Slot{};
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

Address allocate_explicit(Kind kind, Bytes size, Bytes alignment, bool zeroed) {
  ensure_started();
  if (size > kLargestRequest) return {};
  SlotClass& slot_class =
      class_for(explicit_type(kind), size, alignment, kind == Kind::malloc ? allocating_heap->malloc_shard : 0);
  zeroed |= scrub_wholly;
  if (slot_class.is_large())
    return allocate_explicit_large(slot_class, round_up(size + 1, detail::smallest_slot), alignment, zeroed);
  const Address start = allocate_with_retry(slot_class.slot_size, [&] { return take_explicit(slot_class); });
  return start ? scrub(start, slot_class.slot_size, zeroed) : start;
}

unsigned allocate_uncollectables(Bytes size, std::span<Address> blocks) {
  SlotClass& slot_class = class_for(explicit_type(Kind::uncollectable), size, detail::smallest_slot);
  const NoStop no_stop;
  ThreadHeap& thread = own_heap();
  std::uint64_t bits = 0;
  const Slot first = reserve_slots(slot_class, static_cast<unsigned>(blocks.size()), {&bits, 1});
  unsigned count = 0;
  platform::for_each_bit(bits, [&](unsigned index) {
    const Address block = hand_out(thread, slot_class, {first.address + index * first.size, first.state + index});
    blocks[count++] = zero_slot(block, first.size);
  });
  return count;
}

Slot find_allocated(Address address) {
  if (const Slot slot = find_in_tables(address)) return slot;
  const NoStop no_stop;
  return lost_blocks::recall(address) ? find_in_tables(address) : Slot{};
}

void free_by_hand(Address address, const char* call) {
  const NoStop no_stop;
  ThreadHeap& thread = own_heap();
  if (const Slot unswept = heap.find(address)) sweep_if_needed(unswept.block);
  const Slot slot = find_allocated(address);
  if (!slot) return refuse(address, call);

  SlotClass& slot_class = class_of(slot.block);
  if (slot_class.type->destroy != nullptr) slot.trailer() = 0;
  if (heap.blocks[slot.block].noted) {
    check_not_quarantined(slot, "freed");
    forget_references(slot);
    heap.notes_of(slot) = 0;
  }
  if (must_defer(slot, slot_class)) {
    slot_state::make_spent(*slot.state);
    if (slot_class.is_large() && slot_class.type->is_explicit()) early_release::note_large_free(slot.size);
  } else if (slot_class.type->kind == Kind::malloc && bin_for(slot_class, slot.size) < ThreadHeap::kBins) {
    cache_slot(thread, slot, slot_class);
  } else {
    free_slot(slot, slot_class);
  }
}

void free_action(Address action) { free_by_hand(action, "when_reclaimed"); }

bool resize_in_place(const Slot& slot, Bytes size) {
  check_not_quarantined(slot, "resized");
  if (size < slot.size && (size + detail::smallest_slot >= slot.size / 2 || slot.size <= 64)) return true;
  if (!heap.descriptor(slot.block).has(BlockDescriptor::kLarge) || size < detail::largest_slot ||
      size > kLargestRequest)
    return false;
  size = round_up(size + 1, detail::smallest_slot);
  const Bytes growth = saturating_sub(size, slot.size);
  if (allocating_heap->credit < static_cast<std::int64_t>(growth)) account_and_check(growth);
  LargeObject resized;
  {
    const NoStop no_stop;
    ThreadHeap& thread = own_heap();
    lost_blocks::recall(slot.address);  // It may have been swapped out since the caller found it.
    sweep_if_needed(slot.block);
    check_not_quarantined(slot, "resized");
    const Locked guard(*class_of(slot.block).lock);
    resized = resize_large(slot, size);
    if (resized.slot) thread.credit -= static_cast<std::int64_t>(growth);
  }
  if (scrub_wholly && !resized.dirty.empty()) std::memset(resized.dirty.begin.as(), 0, resized.dirty.size());
  if (growth != 0) sites::maybe_sample(resized.slot.address, growth);
  return static_cast<bool>(resized.slot);
}

}  // namespace gleaner::runtime
