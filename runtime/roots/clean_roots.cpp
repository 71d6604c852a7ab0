#include "runtime/roots/clean_roots.hpp"

#include <atomic>

#include "platform/pagemap.hpp"
#include "platform/sync.hpp"
#include "platform/write_tracker.hpp"

namespace gleaner::runtime {
namespace {

namespace write_tracker = platform::write_tracker;
using platform::Mapping;
using platform::Mappings;

/// Scanning this much takes about as long as the rest of a small process's roots.
constexpr Bytes kTrackedFrom = 1_MiB;
/// Passing over this many protected bytes costs about as much as another call that protects.
constexpr Bytes kWidestGap = 16_MiB;
/// A fault costs more than a scan, so a page written twice running is left alone for up to this many collections.
constexpr unsigned kHotPeriod = 16;
constexpr Bytes kPieceBytes = 256_KiB;
/// Protecting this much takes about a third of a millisecond.
constexpr Bytes kProtectedAtOnce = 16_MiB;

/// Whoever takes an area from `watched` to `busy` may change its registration or its protection between pauses.
enum class AreaState : std::uint32_t { watched, busy, released };
struct Area {
  Range range;
  /// The program's threads change it in a NoStop, and the collector between pauses, both through atomic_ref.
  AreaState state;
};

// Changed only in pauses, so a thread in a NoStop may read it. Ascending.
constinit platform::OwnVector<Area> areas;
/// Relaxed: it is set in a pause, which every thread that asks has waited for.
constinit std::atomic<bool> ever_watched{false};
// The rest is under the collector lock.
constinit RangeSet watched, clean;
constinit RangeSet hot, rewritten, rewritten_before;
constinit RangeSet unread, supplied;  // Of the pages that were clean when the cycle started.
constinit Address next_unread;
constinit RangeSet protected_ahead;
constinit platform::OwnVector<Range> to_protect_ahead;
constinit RangeSet written, candidates, listed_memory;  // Scratch.
constinit unsigned protections = 0;
constinit void* piece_copy = nullptr;

void publish_areas() {
  areas.clear();
  for (const Range run : watched.runs()) areas.push_back({run, AreaState::watched});
}

void collect_writes(const Mappings& mappings) {
  watched.clear();
  written.clear();
  for (const Area& area : areas) {
    if (area.state != AreaState::watched) continue;
    // Mapping by mapping, since one that was replaced has lost its registration and the others have not.
    for (const Mapping& mapping : mappings.overlapping(area.range)) {
      const Range part = mapping.range.within(area.range);
      if (write_tracker::written(part, false, [](Range run) { written.add(run); })) watched.add(part);
    }
  }
  publish_areas();
  clean.keep_only(watched);
  written.keep_only(clean);
  clean.remove(written);
  rewritten.add(written);
}

void watch_large_mappings(std::span<const Root> roots, const Mappings& mappings, RangeSet& foreign) {
  const Mapping* current = nullptr;
  Bytes listed = 0;
  for (const Root& root : roots) {
    if (root.kind != RootKind::mapping || watched.covers(root.range)) continue;
    if (current == nullptr || !current->range.contains(root.range.begin)) {
      current = mappings.find(root.range.begin);
      listed = 0;
    }
    const bool was_large = listed >= kTrackedFrom;
    listed += root.range.size();
    // Other processes and other views write shared memory unseen.
    if (was_large || listed < kTrackedFrom || current == nullptr || current->shared) continue;
    // Whole mappings, so that registering splits none.
    foreign.for_each_outside(current->range, [](Range part) {
      if (!write_tracker::watch(part)) return;
      ever_watched.store(true, std::memory_order_relaxed);
      // Before Linux 6.13, pages that mremap moved out of a registration kept a protection bit that meant nothing.
      watched.for_each_outside(part, write_tracker::unprotect);
      watched.add(part);
    });
  }
  publish_areas();
}

/// Lists the whole pages of the roots that are watched, and neither clean nor hot.
void list_candidates(std::span<const Root> roots) {
  candidates.clear();
  listed_memory.clear();
  for (const Root& root : roots) {
    if (root.kind != RootKind::mapping) continue;
    listed_memory.add(root.range);
    watched.for_each_inside({root.range.begin.up(kPageBytes), root.range.end.down(kPageBytes)},
                            [](Range run) { candidates.add(run); });
  }
  candidates.remove(clean);
  candidates.remove(hot);
}

void update_hot_pages() {
  if (++protections % kHotPeriod == 0) hot.clear();
  rewritten_before.keep_only(rewritten);
  hot.add(rewritten_before);
  rewritten_before.assign(rewritten);
  rewritten.clear();
}

/// Protects the candidates and no untouched page, which would need page tables. Drops those that it cannot protect.
void protect_candidates() {
  static constinit RangeSet refused;
  refused.clear();
  written.clear();
  Range span;
  const auto protect = [&] {
    if (!span.empty() && !write_tracker::written(span, true, [](Range run) { written.add(run); })) refused.add(span);
  };
  for (const Range run : candidates.runs()) {
    const Range gap{span.end, run.begin};
    if (span.empty() || gap.size() > kWidestGap || !clean.covers(gap)) {
      protect();
      span.begin = run.begin;
    }
    span.end = run.end;
  }
  protect();
  // A blocked system call may have written to a gap during this pause.
  written.add(refused);
  clean.remove(written);
  candidates.remove(refused);
}

/// The first and last word of each run stay listed, for the pointers that lie partly outside it.
Bytes leave_out_inside(RangeSet& pages, RangeSet& left_out) {
  Bytes size = 0;
  for (const Range run : pages.runs()) {
    left_out.add({run.begin + sizeof(Word), run.end - sizeof(Word)});
    size += run.size();
  }
  return size;
}

/// With the pointers that `page` shares with its neighbours. Those that are clean have their edges listed.
Range with_seams(Range page) {
  const Range before{page.begin - kSeamBytes, page.begin};
  const Range after = Range::sized(page.end, kSeamBytes);
  return {listed_memory.covers(before) ? before.begin : page.begin, listed_memory.covers(after) ? after.end : page.end};
}

}  // namespace

Bytes leave_out_clean(RootScope scope, const Mappings& mappings, RangeSet& left_out) {
  if (!areas.empty()) collect_writes(mappings);
  if (scope == RootScope::cycle_start) {
    unread.assign(clean);
    supplied.clear();
    next_unread = {};
  }
  if (scope == RootScope::cycle_end) supplied.keep_only(clean);
  return scope == RootScope::all ? 0 : leave_out_inside(scope == RootScope::cycle_end ? supplied : clean, left_out);
}

void protect_clean_pages(std::span<const Root> roots, const Mappings& mappings, RangeSet& foreign,
                         FunctionRef<bool(Range)> points_at_young) {
  // Protecting forgets writes that an unfinished cycle would need.
  unread.clear();
  supplied.clear();
  protected_ahead.clear();
  watch_large_mappings(roots, mappings, foreign);
  if (areas.empty()) return;
  update_hot_pages();
  list_candidates(roots);
  protect_candidates();
  written.clear();
  for (const Range run : candidates.runs()) {
    for (Address page = run.begin; page < run.end; page += kPageBytes) {
      if (const Range whole = Range::sized(page, kPageBytes); !points_at_young(with_seams(whole))) written.add(whole);
    }
  }
  clean.add(written);
}

void plan_protection_ahead(std::span<const Root> roots, const Mappings& mappings, RangeSet& foreign) {
  watch_large_mappings(roots, mappings, foreign);
  list_candidates(roots);
  protected_ahead.clear();
  to_protect_ahead.clear();
  to_protect_ahead.append(candidates.runs());
}

bool protect_roots_ahead() {
  if (to_protect_ahead.empty()) return false;
  Range& run = to_protect_ahead.back();
  const Range piece = Range::sized(run.begin, kProtectedAtOnce).within(run);
  run.begin = piece.end;
  if (run.empty()) to_protect_ahead.pop_back();
  Area* area = std::partition_point(areas.begin(), areas.end(), [&](Area& a) { return a.range.end < piece.end; });
  if (area == areas.end() || !area->range.contains(piece.begin)) return true;
  // Once the area is released, the program may register it, and the record of writes is then its own.
  const std::atomic_ref<AreaState> state(area->state);
  if (AreaState expected = AreaState::watched; state.compare_exchange_strong(expected, AreaState::busy)) {
    if (write_tracker::written(piece, true, [](Range /*run*/) {})) protected_ahead.add(piece);
    state.store(AreaState::watched);
  }
  return true;
}

void count_protected_as_clean() {
  clean.add(protected_ahead);
  protected_ahead.clear();
}

bool read_clean_roots(FunctionRef<void(Range)> scan) {
  const std::span<const Range> runs = unread.runs();
  const auto run = std::partition_point(runs.begin(), runs.end(), [](Range r) { return r.end <= next_unread; });
  if (run == runs.end()) return false;
  // Pieces overlap by a word, so that every pointer lies whole in one of them.
  const Range piece = Range::sized(std::max(run->begin, next_unread), kPieceBytes).within(*run);
  next_unread = piece.end == run->end ? piece.end : piece.end - sizeof(Word);
  if (piece_copy == nullptr) piece_copy = platform::own_allocate(kPieceBytes);
  // What cannot be copied now is listed at the end of the cycle. A short copy gives up a word, or it could meet the
  // next piece with no overlap.
  const Bytes copied = round_down(platform::pagemap::copy_carefully(piece, piece_copy), sizeof(Word));
  supplied.add(Range::sized(piece.begin, copied == piece.size() ? copied : saturating_sub(copied, sizeof(Word))));
  if (copied != 0) scan(Range::sized(Address::of(piece_copy), copied));
  return true;
}

bool has_tracked_roots() { return ever_watched.load(std::memory_order_relaxed); }

void stop_tracking_roots(Range range) {
  for (Area& area : areas) {
    if (area.range.within(range).empty() || !write_tracker::is_open()) continue;
    // Only once: by a second time the program may have registered the pages itself, and we would undo that.
    const std::atomic_ref<AreaState> state(area.state);
    while (state.load() != AreaState::released) {
      if (AreaState expected = AreaState::watched; state.compare_exchange_strong(expected, AreaState::busy)) {
        write_tracker::unwatch(area.range);
        state.store(AreaState::released);
      } else {
        platform::yield_processor();
      }
    }
  }
}

}  // namespace gleaner::runtime
