#include "runtime/heap/blacklist.hpp"

#include "runtime/base/ledger.hpp"
#include "runtime/heap/block_pool.hpp"
#include "runtime/heap/sweep.hpp"

namespace gleaner::runtime::blacklist {
namespace {

constexpr unsigned kEpochShift = 48;

/// Each entry is an offset in the heap, under the sweep epoch in which it was found. A row serves a quarter of a block,
/// and any others that hash to it.
using Row = std::array<std::atomic<Word>, 8>;
constexpr Bytes kRowBytes = kBlockBytes / 4;
constexpr unsigned kRowBits = 12;
alignas(64) constinit std::array<Row, 1U << kRowBits> rows{};

/// The last epoch in which an entry was added for any block that hashes here, plus two. Allocators ask about each block
/// that they take, and this table is small enough to be in the cache.
constinit std::array<std::atomic<std::uint8_t>, 1U << kRowBits> hints{};

/// The exponents of floating-point noise give many of its addresses the same middle bits, so the hash must mix them.
std::size_t hash(Word number) { return number * 0x9e3779b97f4a7c15 >> (64 - kRowBits); }
Row& row_of(Address address) { return rows[hash(address.value() / kRowBytes)]; }

/// A trace ends by beginning a new epoch, so those of the last epoch are current too.
bool is_current(Word entry) {
  return entry != 0 && static_cast<std::uint16_t>(sweep_epoch - (entry >> kEpochShift)) <= 1;
}

template <class Visit>
void for_each_in(Range range, Visit visit) {
  for (Address part = range.begin.down(kRowBytes); part < range.end; part += kRowBytes) {
    for (const std::atomic<Word>& place : row_of(part)) {
      const Word entry = place.load(std::memory_order_relaxed);
      if (const Address address = heap.base + (entry & kAddressMask); range.contains(address) && is_current(entry))
        visit(address);
    }
  }
}

}  // namespace

void add(Address address) {
  if (is_far_off(address)) return;
  const Bytes offset = address - heap.base;
  hints[hash(heap.block_at(address))].store(static_cast<std::uint8_t>(sweep_epoch + 2), std::memory_order_relaxed);
  Row& row = row_of(address);
  auto* place = std::ranges::find_if(row, [&](const std::atomic<Word>& each) {
    const Word entry = each.load(std::memory_order_relaxed);
    return (entry & kAddressMask) == offset || !is_current(entry);
  });
  if (place != row.end()) place->store(offset | Word{sweep_epoch} << kEpochShift, std::memory_order_relaxed);
}

std::uint64_t find(Address first, Bytes slot_size, unsigned count) {
  std::uint64_t listed = 0;
  for_each_in(Range::sized(first, count * slot_size),
              [&](Address address) { listed |= std::uint64_t{1} << (address - first) / slot_size; });
  return listed;
}

bool may_pass_over(Bytes size) {
  constexpr Bytes kLongestAlwaysPassed = 512, kLongestPassed = 1_MiB, kLeastWaste = 16_MiB;
  const Bytes most_in_use = std::min({ledger.collected_limit / 2, heap.room / 2, 2 * ledger.used() + kLeastWaste});
  // A longer object could seldom avoid them all.
  return size <= kLongestAlwaysPassed || (size <= kLongestPassed && block_pool::bytes_in_use() < most_in_use);
}

void for_each_new(FunctionRef<void(Address)> visit) {
  for (const Row& row : rows) {
    for (const std::atomic<Word>& place : row) {
      const Word entry = place.load(std::memory_order_relaxed);
      if (entry != 0 && entry >> kEpochShift == static_cast<std::uint16_t>(sweep_epoch))
        visit(heap.base + (entry & kAddressMask));
    }
  }
}

bool has_any(BlockIndex block) {
  if (static_cast<std::uint8_t>(sweep_epoch + 2 - hints[hash(block)].load(std::memory_order_relaxed)) > 1) return false;
  bool any = false;
  for_each_in(Range::sized(heap.start_of(block), kBlockBytes), [&](Address) { any = true; });
  return any;
}

}  // namespace gleaner::runtime::blacklist
