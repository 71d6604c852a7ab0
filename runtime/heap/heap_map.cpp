// Lays the heap and its tables out, and maps them as the heap grows.
//
// Usually all of it is reserved at the start. Under RLIMIT_AS only the parts in use are mapped, with the tables of
// descriptors and block flags, which any word that looks like a pointer may lead into.
#include "runtime/heap/heap_map.hpp"

#include <sys/mman.h>

#include "platform/extent.hpp"
#include "platform/machine.hpp"
#include "platform/pages.hpp"
#include "platform/seccomp.hpp"
#include "platform/sync.hpp"
#include "runtime/base/range_set.hpp"

namespace gleaner::runtime {
namespace {

using platform::Extent;
using platform::Locked;

constexpr Bytes kLargestHeap = 512_GiB;
constexpr Bytes kSmallestHeap = 32_MiB;
/// Searches of the state tables read a little past the last block.
constexpr Bytes kOverread = 64;
/// The end of each half stays unused, which leaves every table room for that and for an extent's last page.
constexpr Bytes kUnusedEnd = 2 * kHugePageBytes;
/// The tables of small slots grow by this many blocks at a time.
constexpr Bytes kTableStep = 16_MiB / kBlockBytes;
constexpr unsigned kTiers = kHighestTier - kLowestTier + 1;

struct Part {
  Extent objects;
  Extent blocks;
  /// By tier: the states, and the notes.
  std::array<std::array<Extent, 2>, kTiers> slots;

  template <class Visit>
  void for_each_extent(Visit visit) {
    visit(objects);
    visit(blocks);
    for (auto& tier : slots) std::ranges::for_each(tier, visit);
  }
};

/// What is mapped of the heap and its tables.
struct Layout {
  /// It guards the other members.
  platform::Lock lock;
  /// By Half.
  std::array<Part, 2> parts{};
  /// All of the heap and its tables. It is empty unless they are reserved whole.
  Range reservation;
};
constinit Layout layout;

Part& part_of(BlockIndex block) { return layout.parts[block < heap.block_count() / 2 ? 0 : 1]; }

Address slot_entry(unsigned table, Bytes block, unsigned tier) {
  return Address::of(table == 0 ? heap.state_table : heap.notes) + ((block + heap.slot_table_bias) << tier);
}

template <class Entry>
Range pages_of(Entry* table, Bytes begin, Bytes end) {
  return {Address::of(table + begin).down(kPageBytes), (Address::of(table + end) + kOverread).up(kPageBytes)};
}
std::array<Range, 2> whole_tables(Bytes count) {
  return {pages_of(heap.descriptors, 0, count), pages_of(heap.block_flags, 0, count)};
}

void assign_extents(Half half, Bytes heap_size, bool reserved) {
  const Bytes count = heap_size / 2 / kBlockBytes;
  const Bytes begin = half == Half::scanned ? 0 : count;
  Part& part = layout.parts[static_cast<unsigned>(half)];
  part.objects.assign(Range::sized(heap.base + begin * kBlockBytes, heap_size / 2), reserved);
  part.blocks.assign(Range::sized(Address::of(heap.blocks + begin), count * sizeof(Block)), reserved);
  for (unsigned tier = kLowestTier; tier <= kHighestTier; ++tier) {
    for (const unsigned table : {0U, 1U})
      part.slots[tier - kLowestTier][table].assign(Range::sized(slot_entry(table, begin, tier), count << tier),
                                                   reserved);
  }
}

/// Maps a heap of this size at `hint`. Only a reservation may lie elsewhere.
bool lay_out(Bytes heap_size, Address hint, bool reserving) {
  const Bytes count = heap_size / kBlockBytes;
  const std::array table_sizes{2 * count * kMostSlots, 2 * count * kMostSlots, count * sizeof(Block),
                               count * sizeof(BlockDescriptor), count};
  const auto padded = [](Bytes table) { return round_up(table + kOverread, kHugePageBytes); };
  Bytes total = heap_size;
  for (const Bytes table : table_sizes) total += padded(table);
  if (reserving && (layout.reservation = platform::reserve(total, kHugePageBytes, hint)).empty()) return false;

  heap.base = reserving ? layout.reservation.begin : hint;
  Address next = heap.base + heap_size;
  const auto take = [&](Bytes table) { return std::exchange(next, next + padded(table)); };
  heap.state_table = take(table_sizes[0]).as<SlotState>();
  heap.notes = take(table_sizes[1]).as<Notes>();
  heap.blocks = take(table_sizes[2]).as<Block>();
  heap.descriptors = take(table_sizes[3]).as<std::atomic<BlockDescriptor>>();
  heap.block_flags = take(table_sizes[4]).as<std::uint8_t>();
  heap.slot_table_bias = count;
  for (const Half half : {Half::scanned, Half::pointer_free}) assign_extents(half, heap_size, reserving);
  if (reserving) platform::prefer_huge_pages(layout.reservation, false);

  // A false pointer may lead to any block. Its descriptor and flags then read as zero.
  for (const Range table : whole_tables(count)) {
    if ((!reserving && !platform::reserve_exactly(table)) || !platform::commit_read_only(table)) return false;
    if (!reserving) platform::prefer_huge_pages(table, false);
  }
  // Write tracking needs a mapping to begin with.
  if (!layout.parts[0].objects.reserve_through(heap.base + kPageBytes)) return false;
  heap.tops[1] = static_cast<BlockIndex>(count / 2);
  __atomic_store_n(&heap.size, heap_size, __ATOMIC_RELEASE);  // free() may be looking at a foreign pointer meanwhile.
  return true;
}

/// The whole tables take 0.03% of the heap's size. That is 1% of the limit, or up to 7% if the program may yet raise
/// the limit and fill the machine.
Bytes size_under(Bytes limit, Bytes hard_limit) {
  const Bytes wanted = std::clamp(4 * std::min(hard_limit, platform::physical_memory()), 32 * limit, 256 * limit);
  return std::clamp(round_down(wanted, 2 * kHugePageBytes), kSmallestHeap, kLargestHeap);
}

bool commit_entries(Range pages) {
  // Where a filter forbids mprotect, prepare_for_filter() has made them writable.
  return platform::commit(pages) || !platform::seccomp::permits({SYS_mprotect, {0, 0, PROT_READ | PROT_WRITE}});
}

bool commit_slot_tables(Part& part, Bytes end, unsigned tier) {
  auto& [states, notes] = part.slots[tier - kLowestTier];
  // The states come last, since commit_slots() looks only at them.
  return notes.commit_through(slot_entry(1, end, tier) + kOverread) &&
         states.commit_through(slot_entry(0, end, tier) + kOverread);
}

void give_up_reservation() {
  static constinit RangeSet kept;
  for (Part& part : layout.parts) {
    part.for_each_extent([&](Extent& extent) { kept.add(extent.whole()); });
  }
  for (const Range table : whole_tables(heap.block_count())) kept.add(table);
  kept.for_each_outside(std::exchange(layout.reservation, {}), platform::unreserve);
  for (Part& part : layout.parts) {
    part.for_each_extent(
        [&](Extent& extent) { extent.give_up_beyond(&extent == &layout.parts[0].objects ? kPageBytes : 0); });
  }
}

}  // namespace

constinit HeapMap heap;

bool HeapMap::reserve() {
  // The area's sixth byte is rare in text and numbers, which keeps false pointers few and lets a scan at every byte
  // offset search for it.
  const Range starts = platform::kHeapStarts;
  const Address hint = starts.begin + round_down(platform::random_word() % starts.size(), kHugePageBytes);
  const Bytes limit = platform::address_space_limit();
  room = std::min(limit, kLargestHeap);
  if (platform::address_space_is_scarce() &&
      lay_out(size_under(limit, platform::hard_address_space_limit()), hint, false))
    return true;
  for (Bytes wanted = std::min(kLargestHeap, limit / 2); wanted >= kSmallestHeap; wanted /= 2) {
    room = round_down(wanted, 2 * kHugePageBytes);
    if (lay_out(room, hint, true)) return true;
  }
  return false;
}

void HeapMap::fit_within(Bytes limit, Bytes hard_limit, Address used_end) {
  // A program may lower its limit to almost nothing for a moment.
  constexpr Bytes kSmallestShrunk = 32_GiB;
  const Locked guard(layout.lock);
  room = std::min(room, limit);
  if (!layout.reservation.empty()) give_up_reservation();
  if (used_end) layout.parts[0].objects.cut_at(used_end);
  const Bytes in_use = 2 * (layout.parts[0].objects.committed().size() + kUnusedEnd);
  const Bytes shrunk = std::max({size_under(limit, hard_limit), 2 * in_use, kSmallestShrunk});
  bool is_unused = true;
  layout.parts[1].for_each_extent([&](const Extent& extent) { is_unused &= extent.mapped().empty(); });
  if (shrunk >= size || !is_unused) return;

  // No object lies in the second half, so it can start lower, and the whole tables end sooner.
  const std::array before = whole_tables(block_count());
  assign_extents(Half::pointer_free, shrunk, false);
  tops[1] = static_cast<BlockIndex>(shrunk / 2 / kBlockBytes);
  __atomic_store_n(&size, shrunk, __ATOMIC_RELEASE);
  const std::array after = whole_tables(block_count());
  for (const unsigned table : {0U, 1U}) platform::unreserve({after[table].end, before[table].end});
}

platform::Lock& HeapMap::lock_for_fork() { return layout.lock; }

void HeapMap::prepare_for_filter() const {
  for (const Range table : whole_tables(block_count())) static_cast<void>(platform::commit(table));
}

bool HeapMap::commit(Range range) const {
  const Half half = half_of(range.begin);
  const BlockSpan span{block_at(range.begin), block_at(range.end.up(kBlockBytes))};
  Part& part = part_of(span.begin);
  const Locked guard(layout.lock);
  return range.end + kUnusedEnd <= this->range(half).end && commit_slot_tables(part, span.end, kLowestTier) &&
         part.blocks.commit_through(Address::of(blocks + span.end) + kOverread) &&
         commit_entries(pages_of(descriptors, span.begin, span.end)) &&
         commit_entries(pages_of(block_flags, span.begin, span.end)) && part.objects.commit_through(range.end);
}

bool HeapMap::commit_slots(BlockIndex block, unsigned tier) const {
  Part& part = part_of(block);
  if (part.slots[tier - kLowestTier][0].committed().end >= slot_entry(0, block + 1, tier) + kOverread) return true;
  const Locked guard(layout.lock);
  return commit_slot_tables(
      part, std::min<Bytes>(round_up(block + 1, kTableStep), block_at(part.objects.committed().end)), tier);
}

void HeapMap::for_each_slot_table(BlockSpan span, FunctionRef<void(Range)> visit) const {
  for (unsigned tier = kLowestTier; tier <= kHighestTier; ++tier) {
    for (const unsigned table : {0U, 1U}) {
      const Range entries = Range{slot_entry(table, span.begin, tier), slot_entry(table, span.end, tier)}.within(
          part_of(span.begin).slots[tier - kLowestTier][table].committed());
      if (!entries.empty()) visit(entries);
    }
  }
}

void HeapMap::for_each_mapping(FunctionRef<void(Range)> visit) const {
  if (!layout.reservation.empty()) return visit(layout.reservation);
  for (Part& part : layout.parts) part.for_each_extent([&](const Extent& extent) { visit(extent.mapped()); });
  std::ranges::for_each(whole_tables(block_count()), visit);
}

}  // namespace gleaner::runtime
