#include "runtime/allocation/malloc_cache.hpp"

#include "platform/x86_64/stale_words.hpp"
#include "runtime/base/check.hpp"
#include "runtime/heap/sweep.hpp"

namespace gleaner::runtime {
namespace {

using platform::Locked;

constexpr Bytes kBytesPerBin = 64_KiB;
constexpr unsigned kFewestCached = 8, kMostCached = 256;
constexpr Bytes kFirstRefill = 128;
/// As much freed memory as this, or an eighth of the heap, waits for reuse. The rest goes back to the system.
constexpr Bytes kSpareKept = 64_MiB;

unsigned full_capacity(unsigned bin) {
  if (bin >= detail::size_classes) return kFewestCached * 2 / (bin - detail::size_classes + 1);
  return std::clamp<unsigned>(kBytesPerBin / detail::slot_sizes[bin], kFewestCached, kMostCached);
}

/// An address that stayed in a vector register would keep whichever block gets that slot next.
void move_slots(std::span<const CachedSlot> slots, CachedSlot* to) {
  std::copy(slots.begin(), slots.end(), to);
  platform::wipe_registers();
}

void grow(Bin& bin, unsigned capacity) {
  auto* slots = static_cast<CachedSlot*>(platform::own_allocate(capacity * sizeof(CachedSlot)));
  move_slots({bin.freed, bin.count}, slots);
  platform::own_free(std::exchange(bin.freed, slots), bin.capacity * sizeof(CachedSlot));
  bin.capacity = static_cast<std::uint16_t>(capacity);
}

/// Makes cached slots free. It goes through them once for each class, so that it takes each lock once.
void free_cached(std::span<CachedSlot> slots) {
  Bytes freed = 0;
  while (!slots.empty()) {
    const SlotClass& slot_class = class_of(heap.block_at(slots[0].address));
    const Locked guard(*slot_class.lock);
    std::size_t left = 0;
    BlockIndex unfiled = kNoBlock;
    for (const CachedSlot slot : slots) {
      const BlockIndex block = heap.block_at(slot.address);
      if (&class_of(block) != &slot_class) {
        slots[left++] = slot;
        continue;
      }
      if (unfiled != block && unfiled != kNoBlock) relist(unfiled);
      unfiled = block;
      freed += slot_class.is_large() ? heap.slots_of(block).size : slot_class.slot_size;
      GLEANER_CHECK(slot_state::load(slot.state) == slot_state::kCached, "a bin holds only cached slots");
      slot_state::store(*slot.state, slot_state::kFree);
      heap.blocks[block].free_slots = slot_class.is_large() ? 1 : heap.blocks[block].free_slots + 1;
    }
    relist(unfiled);
    slots = slots.first(left);
  }
  ledger.used_bytes -= freed;
  freed_by_this_thread += freed;
}

/// Frees the `count` slots that have been in the bin longest.
void flush_bin(Bin& bin, unsigned count) {
  if (count == 0) return;
  free_cached({bin.freed, count});
  move_slots({bin.freed + count, bin.freed + bin.count}, bin.freed);
  bin.count -= static_cast<std::uint16_t>(count);
  trim_spare();
}

/// Moves up to `most` slots from the reserve to the bin's run.
bool cut_run(Bin& bin, Reserve& reserve, unsigned most) {
  while (reserve.next_word < reserve.word_count && reserve.words[reserve.next_word] == 0) ++reserve.next_word;
  if (reserve.next_word >= reserve.word_count) return false;
  std::uint64_t& word = reserve.words[reserve.next_word];
  const auto start = static_cast<unsigned>(std::countr_zero(word));
  const unsigned length = std::min(static_cast<unsigned>(std::countr_one(word >> start)), most);
  word ^= ~std::uint64_t{0} >> (64 - length) << start;
  const Bytes index = Bytes{64} * reserve.next_word + start;
  bin.next = {reserve.first.address + index * bin.slot_size, reserve.first.state + index};
  bin.run_length = static_cast<std::uint16_t>(length);
  return true;
}

void flush_reserve(Bin& bin, Reserve& reserve) {
  std::array<CachedSlot, 64> slots;
  while (bin.run_length != 0 || cut_run(bin, reserve, slots.size())) {
    std::size_t count = 0;
    while (bin.run_length != 0) slots[count++] = take_from_run(bin);
    free_cached({slots.data(), count});
  }
}

}  // namespace

constinit Relaxed<bool> scrub_wholly = true;

bool start_run(Bin& bin, Reserve& reserve) {
  // A run should still be in the first-level cache when it is used.
  constexpr unsigned kLongestRun = 1_KiB;
  if (reserve.word_count == 0 || !cut_run(bin, reserve, std::max(kLongestRun / bin.slot_size, 1U))) return false;
  const Range run = Range::sized(bin.next.address, Bytes{bin.run_length} * bin.slot_size);
  if (scrub_wholly || bin.slot_size <= 64) {
    zero_slot(run.begin, run.size());
  } else {
    for (Address slot = run.begin; slot < run.end; slot += bin.slot_size) scrub(slot, bin.slot_size, false);
  }
  for (Bytes ahead = 0; ahead < std::min<Bytes>(run.size(), kLongestRun); ahead += 64)
    __builtin_prefetch((run.end + ahead).as(), 1);
  return true;
}

unsigned bin_for(const SlotClass& slot_class, Bytes size) {
  const Bytes further = slot_class.is_large() ? std::min<Bytes>((size - 1) / kBlockBytes, ThreadHeap::kLargeBins) : 0;
  return slot_class.size_class + static_cast<unsigned>(further);
}

Slot reserve_slots(SlotClass& slot_class, unsigned wanted, std::span<std::uint64_t> words) {
  GLEANER_CHECK(!can_be_stopped(), "slots are reserved in a NoStop");
  const Locked guard(*slot_class.lock);
  // Young pauses scan the old objects of each block that is allocated in, so sparse blocks are best while there are
  // any.
  const BlockIndex block = block_with_room(slot_class, ledger.malloc_fill_limit);
  if (block == kNoBlock) return {};
  const Slots slots = heap.slots_of(block);
  unsigned first = 0;
  while (slots.find(slot_state::kIsFree, first) == 0) first += 64;
  unsigned taken = 0;
  unsigned at = first;
  for (std::uint64_t& word : words) {
    word = at < slots.count && taken < wanted ? slots.find(slot_state::kIsFree, at) : 0;
    std::uint64_t surplus = std::popcount(word) > static_cast<int>(wanted - taken) ? word : 0;
    for (unsigned kept = taken; surplus != 0 && kept < wanted; ++kept) surplus &= surplus - 1;
    word &= ~surplus;
    platform::for_each_bit_run(word, [&](unsigned index, unsigned count) {
      platform::fill_bytes(slots.state + at + index, slot_state::kCached, count);
      taken += count;
    });
    at += 64;
  }
  heap.blocks[block].free_slots -= static_cast<std::uint16_t>(taken);
  touch_block(block, block_flag::kYoung | block_flag::kAllocatedIn);
  relist(block);
  own_heap().unaccounted += taken * slots.size;
  return slots[first];
}

bool refill_bin(ThreadHeap& thread, SlotClass& slot_class) {
  Bin& bin = thread.bins[slot_class.size_class];
  Reserve& reserve = thread.reserves[slot_class.size_class];
  if (bin.run_length != 0 || start_run(bin, reserve)) return true;
  const Bytes refill_size = std::clamp<Bytes>(Bytes{reserve.refill_size} * 2, kFirstRefill, kBlockBytes);
  const auto wanted = static_cast<unsigned>(std::max<Bytes>(refill_size / slot_class.slot_size, 1));
  const Slot first = reserve_slots(slot_class, wanted, reserve.words);
  if (!first) return false;
  bin.slot_size = static_cast<std::uint16_t>(first.size);
  reserve.first = {first.address, first.state};
  reserve.next_word = 0;
  reserve.word_count = Reserve::kWords;
  reserve.refill_size = static_cast<std::uint16_t>(std::min(std::max(refill_size, first.size), kBlockBytes));
  return start_run(bin, reserve);
}

void cache_slot(ThreadHeap& thread, const Slot& slot, SlotClass& slot_class) {
  GLEANER_CHECK(!can_be_stopped() && is_swept(slot.block), "a slot is cached in a NoStop, once its block is swept");
  const std::uint8_t touched = __atomic_load_n(&heap.block_flags[slot.block], __ATOMIC_RELAXED);
  if (heap.blocks[slot.block].noted || slot_class.is_large() ? (touched & block_flag::kYoung) == 0
                                                             : touched >> block_flag::kClassShift == 0) {
    const Locked guard(*slot_class.lock);
    touch_block(slot.block, block_flag::kYoung);
  }
  const unsigned index = bin_for(slot_class, slot.size);
  Bin& bin = thread.bins[index];
  if (bin.count == full_capacity(index)) {
    flush_bin(bin, bin.count / 2U);
  } else if (bin.count == bin.capacity) {
    grow(bin, std::min(std::max(4U * bin.capacity, kFewestCached), full_capacity(index)));
  }
  if (!slot_class.is_large()) bin.slot_size = static_cast<std::uint16_t>(slot.size);
  slot_state::store(*slot.state, slot_state::kCached);
  bin.freed[bin.count++] = {slot.address, slot.state};
}

void flush_caches(ThreadHeap& thread) {
  for (Bin& bin : thread.bins) flush_bin(bin, bin.count);
  for (unsigned index = 0; index < detail::size_classes; ++index)
    flush_reserve(thread.bins[index], thread.reserves[index]);
  thread.blocks.flush();
}

void trim_spare() {
  const Bytes in_use = block_pool::bytes_in_use();
  const Bytes keep = std::max({kSpareKept, in_use / 8, saturating_sub(block_pool::bytes_expected(), in_use)});
  // Well under the bound, or a program that stays at it would release and touch the same pages over and over.
  if (saturating_sub(block_pool::bytes_held(), in_use) > keep) block_pool::trim(keep - kSpareKept / 2, kSpareKept);
}

}  // namespace gleaner::runtime
