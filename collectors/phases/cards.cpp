#include "collectors/phases/cards.hpp"

#include <functional>

#include "collectors/phases/verifier.hpp"
#include "collectors/phases/workers.hpp"
#include "platform/pagemap.hpp"
#include "platform/write_tracker.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/heap/swap_space.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::collectors::cards {
namespace {

using runtime::BlockSpan;
using runtime::Half;
namespace tracker = platform::write_tracker;

constinit std::array<platform::OwnVector<Cards>, 2> tables;
constinit bool tracking = false;
constinit const char* refusal = nullptr;
/// The pages that were protected and have not been reported since. It bears on costs alone.
constinit platform::OwnVector<Cards> protected_pages;
constinit runtime::Relaxed<std::size_t> fault_count;
constinit runtime::RangeSet exempted;
/// The cycle's cards that were scanned without waiting for devices, and the count of reads as the cycle started.
constinit platform::OwnVector<Cards> unawaited;
constinit std::optional<std::uint64_t> reads_before_cycle;

bool has_read_from_storage() { return !reads_before_cycle || tracker::storage_reads() != reads_before_cycle; }

platform::OwnVector<Cards>& table_of(Reader reader) { return tables[static_cast<unsigned>(reader)]; }

void add_cards(std::span<const Cards> from, Cards* to) {
  std::transform(from.begin(), from.end(), to, to, std::bit_or());
}

/// Grows the tables to the heap's top, with room for searches to read past it.
BlockSpan covered() {
  const BlockSpan used = heap.used(Half::scanned);
  for (auto& table : tables) table.resize(std::max<std::size_t>(table.size(), used.end + 64));
  protected_pages.resize(tables[0].size());
  return used;
}

/// Calls `visit(block, cards)` for each block that the pages lie in.
template <class Visit>
void for_each_block_of(Range pages, Visit visit) {
  const Bytes first = (pages.begin - heap.base) / kPageBytes;
  const Bytes last = (pages.end - heap.base) / kPageBytes - 1;
  auto cards = static_cast<Cards>(kAllCards << first % 8);
  for (Bytes block = first / 8; block < last / 8; ++block) visit(block, std::exchange(cards, kAllCards));
  visit(last / 8, static_cast<Cards>(cards & kAllCards >> (7 - last % 8)));
}

/// Threads may call it at once for different blocks. It gives the number of pages that were protected.
std::size_t note_written(Range pages, bool protect) {
  std::size_t faults = 0;
  for_each_block_of(pages, [&](Bytes block, Cards cards) {
    for (auto& table : tables) table[block] |= cards;
    Cards& armed = protected_pages[block];
    if ((armed & cards) != 0) faults += static_cast<std::size_t>(std::popcount<Cards>(armed & cards));
    armed = protect ? armed | cards : armed & ~cards;
  });
  if (faults != 0) fault_count += faults;
  return faults;
}

/// Passes the parts of `range` that the kernel tracks. What the swap file backs always counts as written.
void for_each_tracked(Range range, FunctionRef<void(Range)> visit) {
  runtime::swap_space::backed().for_each_inside(range, [](Range part) { note_written(part, false); });
  runtime::swap_space::backed().for_each_outside(range, visit);
}

/// Gives the most faults that one reported range stands for.
std::size_t read_range(Range range, bool protect) {
  const std::uint32_t stamp = protect ? ++heap.protections : 0;
  std::size_t most = 0;
  for_each_tracked(range, [&](Range part) {
    tracking = tracking && tracker::written(part, protect, [&](Range written) {
                 most = std::max(most, note_written(written, protect));
                 if (protect && runtime::options.verify) note_protected(written, stamp);
               });
  });
  return most;
}

bool read_tracker(BlockSpan span, bool protect) {
  span.end = std::min(span.end, covered().end);
  if (span.begin >= span.end) return tracking;
  exempted.for_each_inside(heap.range(span), [](Range part) { read_range(part, false); });
  exempted.for_each_outside(heap.range(span), [&](Range part) { read_range(part, protect); });
  return tracking;
}

}  // namespace

const char* start_tracking() {
  if (!runtime::options.tracking) return "tracking=off";
  if (tracking || refusal != nullptr) return refusal;
  if (const char* failure = tracker::open()) return failure;
  // Some pages may still be protected, with writes to them forgotten.
  const Range range = heap.range(Half::scanned);
  if (!tracker::watch(range)) return refusal = "the kernel would not track the heap";
  if (!tracker::written(Range::sized(range.begin, kPageBytes), false, [](Range /*run*/) {}))
    return "the kernel no longer reports written pages";
  tracker::unprotect(heap.range(covered()));
  tracking = true;
  return nullptr;
}

bool is_tracking() { return tracking; }

void watch_again(Range range) {
  if (tracking) tracking = tracker::watch(range);
}

void stop_tracking(const char* reason) {
  if (std::exchange(tracking, false)) tracker::unwatch(heap.range(Half::scanned));
  refusal = reason;
}

bool harvest(unsigned workers) {
  // The kernel takes a quarter of a millisecond over this many, in small pages.
  constexpr BlockIndex kBlocksPerTask = 256_MiB / runtime::kBlockBytes, kFewestTasks = 4;
  const BlockSpan used = covered();
  if (workers == 1 || used.end < kBlocksPerTask) return read_tracker(used, false);
  const BlockIndex tasks = std::max(used.end / kBlocksPerTask * 2, kFewestTasks);
  runtime::swap_space::backed().runs();  // Sorts it, which the workers must not.
  runtime::Relaxed<bool> intact = tracking && tracker::can_report();
  for_each_task(workers, intact ? tasks : 0, 1, [&](unsigned, std::size_t task) {
    const auto bound = [&](std::size_t index) { return static_cast<BlockIndex>(used.end * index / tasks); };
    for_each_tracked(heap.range(BlockSpan{bound(task), bound(task + 1)}), [&](Range part) {
      if (!platform::pagemap::scan_written(part, false, [](Range written) { note_written(written, false); }))
        intact = false;
    });
  });
  return tracking = intact;
}

bool protect(BlockSpan span) { return read_tracker(span, true); }

bool protect(std::span<const Pages> dirty, FunctionRef<bool(BlockIndex)> wanted) {
  // A call costs as much as passing over this many clean blocks. Unused blocks are about to be written, so none is
  // crossed.
  constexpr BlockIndex kLongestGap = 32;
  const auto is_bridged = [](BlockIndex from, BlockIndex to) {
    if (to - from > kLongestGap) return false;
    while (from < to && heap.descriptor(from).flags != 0) ++from;
    return from == to;
  };
  BlockSpan run{};
  for (const Pages pages : dirty) {
    const bool included = wanted(pages.block);
    if (!included || run.begin == run.end || !is_bridged(run.end, pages.block)) {
      if (!read_tracker(run, true)) return false;
      run = {pages.block, pages.block};
    }
    if (included) run.end = pages.block + 1;
  }
  return read_tracker(run, true);
}

void await_device_writes() {
  if (has_read_from_storage() && runtime::stop_world() == nullptr) return runtime::resume_world();
  unawaited.resize(table_of(Reader::cycle).size());
  add_cards(table_of(Reader::cycle).span(), unawaited.begin());
}

void recall_unawaited_cards() {
  // A read counts before its data arrives, and none is under way now.
  if (has_read_from_storage()) add_cards(unawaited.span(), table_of(Reader::cycle).begin());
  unawaited.clear();
}

void unprotect(Range range) {
  range = range.within(heap.range(covered()));
  if (!tracking || range.empty()) return;
  runtime::swap_space::backed().for_each_outside(range, tracker::unprotect);
  for_each_block_of(range, [](Bytes block, Cards cards) { protected_pages[block] &= ~cards; });
}

void exempt(Range range) {
  exempted.add(range);
  unprotect(range);
}

void end_exemptions() { exempted.clear(); }

std::span<const Range> exempt_ranges() { return exempted.runs(); }

Bytes exempt_bytes() {
  Bytes total = 0;
  for (const Range range : exempted.runs()) total += range.size();
  return total;
}

bool was_protected(BlockIndex block) {
  return tracking && block < protected_pages.size() && protected_pages[block] != 0;
}

std::size_t harvest_longest_stretch(BlockSpan span) {
  return read_range(heap.range(span).within(heap.range(covered())), false);
}

std::size_t take_fault_count() { return fault_count.exchange(0); }

void list(Reader reader, platform::OwnVector<Pages>& dirty) {
  const BlockIndex end = covered().end;
  Cards* table = &of(reader, 0);
  dirty.clear();
  for (BlockIndex at = 0; at < end; at += 64) {
    for (std::uint64_t set = ~platform::BytePattern{0xff, 0}.find(table + at, 64); set != 0; set &= set - 1) {
      const BlockIndex block = at + static_cast<BlockIndex>(std::countr_zero(set));
      if (heap.descriptor(block).flags != 0) {
        dirty.push_back({block, table[block]});
      } else {
        table[block] = 0;  // Whatever comes to live here must be written first.
      }
    }
  }
}

void cover_heap() { covered(); }

Cards& of(Reader reader, BlockIndex block) {
  auto& table = table_of(reader);
  GLEANER_REQUIRE(block < table.size(), "the card tables cover the block");
  return table[block];
}

void set_all(Reader reader) {
  const BlockIndex end = covered().end;
  std::fill_n(table_of(reader).begin(), end, kAllCards);
}

void clear(Reader reader) {
  auto& table = table_of(reader);
  std::fill(table.begin(), table.end(), 0);
  if (reader != Reader::cycle) return;
  unawaited.clear();
  reads_before_cycle = tracker::storage_reads();
}

}  // namespace gleaner::collectors::cards
