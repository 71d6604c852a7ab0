#include "runtime/heap_map.hpp"

#include "platform/pages.hpp"

namespace gleaner::runtime {
namespace {

constexpr Bytes kLargestHeap = 512_GiB;
constexpr Bytes kSmallestHeap = 32_MiB;
/// Every address of the heap has 0x1d as its sixth byte. That byte is rare in text and numbers, which keeps false
/// pointers few and lets a scan at every byte offset search for it. The sanitizers leave this part of the space alone.
constexpr Address kPreferredArea{Word{0x1d} << 40};

/// Searches of the state tables read a little past the last block.
constexpr Bytes kOverread = 64;

bool commit_table(Range entries) {
  return platform::commit({entries.begin.down(kPageBytes), (entries.end + kOverread).up(kPageBytes)});
}

template <class Entry>
bool commit_entries(Entry* table, BlockSpan span) {
  return commit_table({Address::of(table + span.begin), Address::of(table + span.end)});
}

}  // namespace

constinit HeapMap heap;

bool HeapMap::reserve() {
  const Address hint = kPreferredArea + round_down(platform::random_word() % 256_GiB, kHugePageBytes);
  // Under `ulimit -v`, leave the program a good part.
  for (Bytes wanted = std::min(kLargestHeap, platform::address_space_limit() / 2); wanted >= kSmallestHeap;
       wanted /= 2) {
    const Bytes heap_size = round_down(wanted, 2 * kHugePageBytes);
    const Bytes count = heap_size / kBlockBytes;
    const std::array table_sizes{2 * count * kMostSlots, 2 * count * kMostSlots, count * sizeof(Block),
                                 count * sizeof(Shape), count};
    const auto padded = [](Bytes table) { return round_up(table + kOverread, kHugePageBytes); };
    Bytes total = heap_size;
    for (const Bytes table : table_sizes) total += padded(table);
    reserved = platform::reserve(total, kHugePageBytes, hint);
    if (reserved.empty()) continue;

    Address next = reserved.begin + heap_size;
    const auto take = [&](Bytes table) { return std::exchange(next, next + padded(table)); };
    lives = take(table_sizes[0]).as<Life>();
    notes = take(table_sizes[1]).as<Notes>();
    blocks = take(table_sizes[2]).as<Block>();
    shapes = take(table_sizes[3]).as<std::atomic<Shape>>();
    activities = take(table_sizes[4]).as<std::uint8_t>();
    platform::prefer_huge_pages(reserved, false);
    // A false pointer may lead to any block. Its shape and activity then read as zero.
    if (!platform::commit_read_only({Address::of(shapes), reserved.end})) return false;
    base = reserved.begin;
    tops[1] = static_cast<BlockIndex>(count / 2);
    __atomic_store_n(&size, heap_size, __ATOMIC_RELEASE);  // free() may be looking at a foreign pointer meanwhile.
    return true;
  }
  return false;
}

bool HeapMap::commit(Range range) const {
  const BlockSpan span{block_at(range.begin), block_at(range.end.up(kBlockBytes))};
  bool committed = true;
  for_each_slot_table(span, [&](Range entries) { committed = committed && commit_table(entries); });
  return committed && commit_entries(blocks, span) && commit_entries(shapes, span) &&
         commit_entries(activities, span) && platform::commit(range);
}

}  // namespace gleaner::runtime
