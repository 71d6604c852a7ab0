#include "runtime/heap/blocks.hpp"

#include "platform/own_memory.hpp"
#include "platform/pages.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/collector.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/options.hpp"
#include "runtime/heap/blacklist.hpp"
#include "runtime/heap/lost_blocks.hpp"
#include "runtime/heap/swap_space.hpp"
#include "runtime/heap/sweep.hpp"

namespace gleaner::runtime {
namespace {

constexpr Bytes kBulkFrom = 1_MiB;
/// A size class counts as leaking for this many collections after a block of it was set aside.
constexpr std::uint32_t kLeakingFor = 4;

/// What the placement of blocks and the release of their pages remember.
struct Placement {
  /// By size class: the sweep up to which it counts as leaking. It changes only in pauses.
  std::array<std::uint32_t, kArrayClasses> leaking_until{};
  /// The size of the heap at the last call of shed_empty_pages(), and the next block for it to look at.
  Relaxed<Bytes> shed_at;
  Relaxed<BlockIndex> next_to_shed;
};
constinit Placement placement;

Bytes limit_for(const Type& type) { return type.kind == Kind::malloc ? ledger.malloc_limit : ledger.collected_limit; }

block_pool::Run take_run(const SlotClass& slot_class, Bytes size, Bytes alignment, BlockCache* cache = nullptr) {
  using block_pool::Use;
  const Type& type = *slot_class.type;
  // Leaks that lie apart from other blocks leave memory in long runs, which take few mappings and split no huge page.
  const bool leaking = type.kind == Kind::malloc && sweep_epoch < placement.leaking_until[slot_class.size_class];
  const Use scanned = leaking || (type.is_explicit() && size >= kBulkFrom) ? Use::bulk : Use::scanned;
  const Use use = type.has(detail::scanned) ? scanned : Use::pointer_free;
  const block_pool::Run run = cache != nullptr && use != Use::bulk
                                  ? cache->take(use, limit_for(type))
                                  : block_pool::pool.take(use, round_up(size, kBlockBytes), alignment, limit_for(type));
  if (run.wants_ahead) collector::on_fresh_memory();
  return run;
}

/// Gives a run for a large object that no word points into yet, if one of the first few is such a run. An object with
/// no pointers would keep only itself.
block_pool::Run take_unlisted_run(const SlotClass& slot_class, Bytes size, Bytes alignment) {
  const auto is_listed = [](Range run) {
    for (BlockIndex block = heap.block_at(run.begin); block < heap.block_at(run.end); ++block) {
      if (blacklist::has_any(block)) return true;
    }
    return false;
  };
  block_pool::Run run = take_run(slot_class, size, alignment);
  const Type& type = *slot_class.type;
  if (run.range.empty() || type.is_explicit() || !type.has(detail::scanned)) return run;
  std::array<Range, 3> passed;
  std::size_t count = 0;
  while (count < passed.size() && blacklist::may_pass_over(size) && is_listed(run.range)) {
    const block_pool::Run next = take_run(slot_class, size, alignment);
    if (next.range.empty()) break;
    passed[count++] = std::exchange(run, next).range;
  }
  if (count != 0) block_pool::pool.give_back({passed.data(), count});
  return run;
}

/// Records that a large object starts at this block, and says whether its memory has probably left the caches since
/// the last one that did.
bool renew_use(Block& block, Bytes size) {
  // Server processors have between 16 and 32 MiB of last-level cache for each group of cores, which others share.
  constexpr Bytes kCachedBytes = 16_MiB;
  const auto now = static_cast<std::uint32_t>(ledger.allocated_bytes / kBlockBytes);
  const auto age = static_cast<std::int32_t>(now - std::exchange(block.used_at, now));
  const Bytes in_between = static_cast<Bytes>(std::max(age, 0)) * kBlockBytes;
  return std::min(in_between, block_pool::bytes_held()) >= kCachedBytes || size >= kCachedBytes;
}

std::uint8_t descriptor_flags(const Type& type) {
  return static_cast<std::uint8_t>((type.has(detail::scanned) ? BlockDescriptor::kScanned : 0) |
                                   (type.has(detail::unaligned) ? BlockDescriptor::kUnaligned : 0) |
                                   (type.is_explicit() ? BlockDescriptor::kExplicit : 0) |
                                   (type.destroy != nullptr ? BlockDescriptor::kDestructible : 0) |
                                   (type.has(detail::movable) ? BlockDescriptor::kMovable : 0));
}

void publish(BlockIndex index, SlotClass& slot_class) {
  Block& block = heap.blocks[index];
  block.swept_in.store(sweep_epoch, std::memory_order_relaxed);
  block.slot_class.store(&slot_class, std::memory_order_release);
}

void describe_large(BlockIndex first, BlockSpan span, std::uint8_t flags) {
  for (BlockIndex block = span.begin; block < span.end; ++block) {
    heap.descriptors[block].store({block - first, 0, kLowestTier, flags}, std::memory_order_release);
  }
}

BlockDescriptor small_descriptor(const SlotClass& slot_class) {
  // The byte after the last slot's stays zero: a pointer into the block's unused tail leads to it.
  const auto tier = std::max<unsigned>(std::bit_width((kBlockBytes - 1) / slot_class.slot_size), kLowestTier);
  return {BlockDescriptor::reciprocal_of(slot_class.slot_size), static_cast<std::uint16_t>(slot_class.slot_size),
          static_cast<std::uint8_t>(tier),
          static_cast<std::uint8_t>(descriptor_flags(*slot_class.type) | BlockDescriptor::kSmall)};
}

void clear_descriptors(BlockSpan span) {
  for (BlockIndex block = span.begin; block < span.end; ++block)
    heap.descriptors[block].store({}, std::memory_order_relaxed);
}

BlockSpan span_of(BlockIndex first, Bytes size) {
  return {first, first + static_cast<BlockIndex>(round_up(size, kBlockBytes) / kBlockBytes)};
}

/// Gives the blocks that it had.
BlockSpan clear_tables(BlockIndex index) {
  Block& block = heap.blocks[index];
  const SlotClass& slot_class = class_of(index);
  const BlockSpan span = span_of(index, slot_class.is_large() ? heap.slots_of(index).size : kBlockBytes);
  platform::own_free(std::exchange(block.handles, nullptr), slot_class.slots_per_block * sizeof(void*));
  platform::own_free(std::exchange(block.births, nullptr), slot_class.slots_per_block * sizeof(std::uint32_t));
  block.noted.store(false, std::memory_order_relaxed);
  block.checksum = 0;
  block.shed_with = 0;
  heap.block_flags[index] = 0;
  clear_descriptors(span);
  block.slot_class.store(nullptr, std::memory_order_relaxed);
  return span;
}

/// Young collections reclaim big pointer-free objects under G1, where they are humongous.
bool is_born_old(const Type& type, Bytes size) {
  return size >= options.pretenure_size && (options.collector != CollectorKind::g1 || type.has(detail::scanned));
}

void release_empty_pages(const Slots& slots) {
  std::uint64_t empty = 0;
  for (unsigned page = 0; page < kPagesPerBlock; ++page) {
    const SlotState* first = slots.state + std::min<Bytes>(page * kPageBytes / slots.size, slots.count);
    const SlotState* end = slots.state + std::min<Bytes>(((page + 1) * kPageBytes - 1) / slots.size + 1, slots.count);
    if (std::all_of(first, end, [](SlotState state) { return state == slot_state::kFree; })) empty |= 1U << page;
  }
  platform::for_each_bit_run(empty, [&](unsigned page, unsigned count) {
    platform::release(Range::sized(slots.start + page * kPageBytes, count * kPageBytes));
  });
}

/// Says whether it looked at the pages. Unless `again`, it passes over a block that has not changed since the last
/// time.
bool release_if_listed(BlockIndex index, SlotClass& slot_class, bool again) {
  Block& block = heap.blocks[index];
  const platform::Locked guard(*slot_class.lock);
  if (block.slot_class != &slot_class || !is_swept(index) || block.list == 0) return false;
  if (block.free_slots * slot_class.slot_size < kPageBytes) return false;
  if (std::exchange(block.shed_with, block.free_slots) == block.free_slots && !again) return false;
  release_empty_pages(heap.slots_of(index));
  return true;
}

}  // namespace

block_pool::Run BlockCache::take(block_pool::Use use, Bytes limit) {
  constexpr unsigned kLargestBatch = 16, kDemandPerBlock = 8;
  block_pool::Run& run = runs_[static_cast<unsigned>(use)];
  unsigned& demand = demand_[static_cast<unsigned>(use)];
  demand = std::min(demand + 1, 2 * kLargestBatch * kDemandPerBlock);
  if (run.range.empty())
    run = block_pool::pool.take_some(use, std::clamp(demand / kDemandPerBlock, 1U, kLargestBatch), limit);
  if (run.range.empty()) return {};
  const Range block = Range::sized(std::exchange(run.range.begin, run.range.begin + kBlockBytes), kBlockBytes);
  return {block, run.dirty.within(block), std::exchange(run.wants_ahead, false)};
}

void BlockCache::flush() {
  for (block_pool::Run& run : runs_) {
    if (!run.range.empty()) block_pool::pool.give_back(std::array{std::exchange(run, {}).range});
  }
  for (unsigned& demand : demand_) demand /= 2;
}

BlockIndex add_block(SlotClass& slot_class, BlockCache* cache) {
  const block_pool::Run run = take_run(slot_class, kBlockBytes, kBlockBytes, cache);
  if (run.range.empty()) return kNoBlock;
  const BlockIndex index = heap.block_at(run.range.begin);
  const BlockDescriptor descriptor = small_descriptor(slot_class);
  if (!heap.commit_slots(index, descriptor.tier)) {
    block_pool::pool.give_back(std::array{run.range});
    return kNoBlock;
  }
  heap.blocks[index].free_slots = static_cast<std::uint16_t>(slot_class.slots_per_block);
  heap.blocks[index].pristine = run.dirty.empty();
  publish(index, slot_class);
  heap.descriptors[index].store(descriptor, std::memory_order_release);
  return index;
}

LargeObject add_large(SlotClass& slot_class, Bytes size, Bytes alignment) {
  const block_pool::Run run = take_unlisted_run(slot_class, size, alignment);
  if (run.range.empty()) return {};
  const BlockIndex first = heap.block_at(run.range.begin);
  heap.blocks[first].large_size.store(size, std::memory_order_relaxed);
  const bool is_cold = renew_use(heap.blocks[first], size);
  describe_large(first, span_of(first, size), descriptor_flags(*slot_class.type) | BlockDescriptor::kLarge);
  publish(first, slot_class);
  const Slot slot = heap.slots_of(first)[0];
  // Until the caller has zeroed it, a stale trailer must not pass for that of a constructed object.
  if (slot_class.type->destroy != nullptr) slot.trailer() = 0;
  record_births(first, 0, 1);
  const bool old = is_born_old(*slot_class.type, size);
  if (!old) touch_block(first, block_flag::kYoung | block_flag::kAllocatedIn);
  // Release: a marker that claims the object goes on to read its class and size.
  __atomic_store_n(slot.state,
                   old ? (heap.new_state & slot_state::kWhite) | slot_state::kOld : SlotState{heap.new_state},
                   __ATOMIC_RELEASE);
  ledger.used_bytes += size;
  return {slot, run.dirty.within(slot.range()), is_cold};
}

LargeObject resize_large(const Slot& slot, Bytes size) {
  const BlockSpan before = span_of(slot.block, slot.size);
  const BlockSpan after = span_of(slot.block, size);
  Range dirty{slot.range().end, heap.range(before).end};
  lost_blocks::disqualify(slot.block);
  for (BlockIndex block = after.end; block < before.end; ++block) {
    if (swap_space::is_backed(block)) return {};  // The pool takes only anonymous memory.
  }
  if (after.end > before.end) {
    const block_pool::Run more =
        block_pool::pool.extend(heap.range(before), heap.range(after).size(), limit_for(type_of(slot)));
    if (more.range.empty()) return {};
    if (!more.dirty.empty()) dirty.end = more.dirty.end;
    describe_large(slot.block, {before.end, after.end}, heap.descriptor(slot.block).flags);
  } else if (after.end < before.end) {
    if (!block_pool::pool.can_shrink(heap.range(before))) return {};
    clear_descriptors({after.end, before.end});
    block_pool::pool.give_back(std::array{heap.range(BlockSpan{after.end, before.end})});
  }
  heap.blocks[slot.block].large_size.store(size, std::memory_order_relaxed);
  ledger.used_bytes += size - slot.size;
  const Slot resized = heap.slots_of(slot.block)[0];
  return {resized, dirty.within(resized.range())};
}

void EmptyBlocks::add(BlockIndex block) {
  lost_blocks::forget(block);
  const BlockSpan span = clear_tables(block);
  if (swap_space::vacate(span)) return;
  if (count_ == runs_.size()) flush();
  runs_[count_++] = heap.range(span);
}

void EmptyBlocks::flush() {
  if (count_ != 0) block_pool::pool.give_back({runs_.data(), std::exchange(count_, 0)});
}

void release_block(BlockIndex index) { EmptyBlocks().add(index); }

void set_block_aside(BlockIndex index) {
  GLEANER_CHECK(is_in_pause(), "a block is set aside in a pause");
  const Slots slots = heap.slots_of(index);
  placement.leaking_until[class_of(index).size_class] = sweep_epoch + kLeakingFor;
  unlist(index);
  std::fill_n(slots.state, slots.count, slot_state::kFree);
  block_pool::pool.set_aside(heap.range(clear_tables(index)).size());
}

Slots restore_block(BlockIndex index, SlotClass& slot_class, Bytes size, FunctionRef<void(SlotState*)> fill) {
  const BlockSpan span = span_of(index, size);
  const BlockDescriptor descriptor =
      slot_class.is_large() ? BlockDescriptor{0, 0, kLowestTier, 0} : small_descriptor(slot_class);
  SlotState* states = heap.states_of(index, descriptor);
  fill(states);
  Block& block = heap.blocks[index];
  block.free_slots =
      static_cast<std::uint16_t>(std::count(states, states + slot_class.slots_per_block, slot_state::kFree));
  block.pristine = false;
  block.large_size.store(size, std::memory_order_relaxed);
  block_pool::pool.take_back(heap.range(span).size());
  publish(index, slot_class);
  record_births(index, 0, slot_class.slots_per_block);
  if (slot_class.is_large()) {
    describe_large(index, span, descriptor_flags(*slot_class.type) | BlockDescriptor::kLarge);
  } else {
    heap.descriptors[index].store(descriptor, std::memory_order_release);
    relist(index);
  }
  return heap.slots_of(index);
}

void unlist(BlockIndex index) {
  Block& block = heap.blocks[index];
  if (block.list == 0) return;
  SlotClass& slot_class = class_of(index);
  const unsigned level = block.list - 1U;
  (block.previous != kNoBlock ? heap.blocks[block.previous].next : slot_class.lists[level]) = block.next;
  if (slot_class.lists[level] == kNoBlock)
    slot_class.listed_levels = static_cast<std::uint8_t>(slot_class.listed_levels & ~(1U << level));
  if (block.next != kNoBlock) heap.blocks[block.next].previous = block.previous;
  block.list = 0;
}

void relist(BlockIndex index) {
  EmptyBlocks empty;
  relist(index, empty);
}

void relist(BlockIndex index, EmptyBlocks& empty) {
  Block& block = heap.blocks[index];
  SlotClass& slot_class = class_of(index);
  GLEANER_CHECK(is_swept(index), "only a swept block is listed");
  GLEANER_CHECK(block.free_slots <= slot_class.slots_per_block, "a block has no more free slots than slots");
  const unsigned taken = slot_class.slots_per_block - block.free_slots;
  const unsigned level = taken * kFillLevels / slot_class.slots_per_block;
  if (taken != 0 && block.list == level + 1) return;
  unlist(index);
  if (taken == 0) {
    empty.add(index);
  } else if (level < kFillLevels) {
    block.list = static_cast<std::uint8_t>(level + 1);
    block.previous = kNoBlock;
    slot_class.listed_levels = static_cast<std::uint8_t>(slot_class.listed_levels | 1U << level);
    block.next = std::exchange(slot_class.lists[level], index);
    if (block.next != kNoBlock) heap.blocks[block.next].previous = index;
  }
}

BlockIndex fullest_block(const SlotClass& slot_class, unsigned fill_limit) {
  for (unsigned level = fill_limit; level-- > 0;) {
    if (slot_class.lists[level] != kNoBlock) return slot_class.lists[level];
  }
  return kNoBlock;
}

void touch_block(BlockIndex block, std::uint8_t block_flags) {
  GLEANER_CHECK(is_swept(block), "a block is swept before its slots change hands");
  const SlotClass& slot_class = class_of(block);
  const Type& type = *slot_class.type;
  if (type.kind == Kind::malloc && !slot_class.is_large() && !heap.blocks[block].noted) {
    block_flags |= static_cast<std::uint8_t>((slot_class.size_class + 1) << block_flag::kClassShift);
  }
  // Release: free() relies on the block's sweep when it sees the class here.
  if ((heap.block_flags[block] & block_flags) != block_flags) {
    __atomic_store_n(&heap.block_flags[block], heap.block_flags[block] | block_flags, __ATOMIC_RELEASE);
  }
}

void make_noted(BlockIndex block) {
  if (heap.blocks[block].noted) return;
  heap.blocks[block].noted = true;
  __atomic_store_n(&heap.block_flags[block], heap.block_flags[block] & (block_flag::kYoung | block_flag::kAllocatedIn),
                   __ATOMIC_RELAXED);
}

void set_descriptor_flag(BlockIndex block, std::uint8_t flag, bool value) {
  BlockDescriptor descriptor = heap.descriptor(block);
  descriptor.flags = static_cast<std::uint8_t>(value ? descriptor.flags | flag : descriptor.flags & ~flag);
  heap.descriptors[block].store(descriptor, std::memory_order_release);
}

Slot prepare_for_notes(Address address, std::uint8_t descriptor_flag) {
  const Slot slot = heap.find(address);
  if (!slot) return {};
  sweep_if_needed(slot.block);
  if (!slot.in_use()) return {};
  if (!heap.blocks[slot.block].noted || (heap.descriptor(slot.block).flags & descriptor_flag) != descriptor_flag) {
    const platform::Locked guard(*class_of(slot.block).lock);
    make_noted(slot.block);
    set_descriptor_flag(slot.block, descriptor_flag, true);
  }
  return slot;
}

void record_births(BlockIndex block, unsigned first, unsigned count) {
  if (!options.verify) return;
  std::uint32_t* births = __atomic_load_n(&heap.blocks[block].births, __ATOMIC_ACQUIRE);
  if (births == nullptr) {
    // Threads that share a block come here without its lock.
    const Bytes size = class_of(block).slots_per_block * sizeof(std::uint32_t);
    auto* made = static_cast<std::uint32_t*>(platform::own_allocate(size));
    if (__atomic_compare_exchange_n(&heap.blocks[block].births, &births, made, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE)) {
      births = made;
    } else {
      platform::own_free(made, size);
    }
  }
  std::fill_n(births + first, count, heap.protections.load());
}

void release_empty_pages() {
  for_each_block([](BlockIndex index, SlotClass& slot_class) { release_if_listed(index, slot_class, true); });
}

void shed_empty_pages() {
  GLEANER_CHECK(!can_be_stopped(), "pages are shed in a NoStop");
  constexpr Bytes kLeastWaste = 32_MiB;
  // It looks at a block for each this much growth, and releases from no more than take about half a millisecond.
  constexpr Bytes kGrowthPerBlock = kBlockBytes / 32, kMostReleased = 64;
  const Bytes held = block_pool::bytes_held();
  if (held == placement.shed_at) return;
  const Bytes growth = saturating_sub(held, placement.shed_at.exchange(held));
  const Bytes in_use = block_pool::bytes_in_use();
  if (saturating_sub(in_use, ledger.used()) < std::max(kLeastWaste, in_use / 4)) return;
  const BlockIndex end = heap.used(Half::scanned).end;
  BlockIndex index = placement.next_to_shed;
  for (Bytes left = growth / kGrowthPerBlock, released = 0; left > 0 && released < kMostReleased; --left) {
    index = index + 1 < end ? index + 1 : 0;
    SlotClass* slot_class = heap.blocks[index].slot_class.load(std::memory_order_acquire);
    if (slot_class != nullptr && slot_class->type->is_explicit() && release_if_listed(index, *slot_class, false))
      ++released;
  }
  placement.next_to_shed = index;
}

}  // namespace gleaner::runtime
