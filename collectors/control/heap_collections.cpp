#include "collectors/control/heap_collections.hpp"

#include "collectors/collections/full.hpp"
#include "collectors/collections/mixed.hpp"
#include "collectors/phases/cards.hpp"
#include "collectors/phases/evacuator.hpp"
#include "platform/lines.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/heap/block_pool.hpp"

namespace gleaner::collectors {

using runtime::ledger;
namespace block_pool = runtime::block_pool;

Bytes HeapCollections::memory_outside_heap() {
  return saturating_sub(platform::status_number("RssAnon").value_or(0) * 1_KiB, block_pool::bytes_held());
}

bool HeapCollections::protects_for_young() const { return policy_.generational() && cards::is_tracking(); }

void HeapCollections::look_at_roots() {
  root_watch_.look(platform::now());
  judge_roots();
}

void HeapCollections::judge_roots() {
  roots_need_ = root_watch_.need(pause_workers(), protects_for_young());
  if (roots_need_ == RootWatch::Need::snapshot && cycle_ == nullptr && snapshot_.obstacle() != nullptr)
    roots_need_ = RootWatch::Need::nothing;
  hazards.large_roots |= roots_need_ != RootWatch::Need::nothing;
}

HeapState HeapCollections::state(Bytes upcoming, Bytes upcoming_young) const {
  const Bytes used = ledger.used();
  // The policy's lines allow for what the last whole-heap trace left for destructors, and for nothing else of the kind.
  const Bytes occupancy = saturating_sub(used + released_before_, young_doomed_);
  return {
      .occupancy = occupancy + upcoming + std::max<Bytes>(ledger.extra_weight, external_growth_),
      .eden_used = saturating_sub(used + ledger.extra_weight, used_after_) + upcoming_young,
      .allocated_since_whole_heap = saturating_sub(ledger.allocated_bytes, allocated_after_whole_),
      .young_is_possible = policy_.generational() && (cycle_ == nullptr || cycle_->allows_young()) &&
                           !whole_heap_.must_unmark && runtime::embedder().allows_young() &&
                           roots_need_ != RootWatch::Need::snapshot,
      .cycle_is_possible = !hazards.guarded_heap && !whole_heap_.must_unmark && !runtime::embedder().needs_one_pause(),
      .cycle_is_marking = cycle_ != nullptr,
      .mode = whole_heap_.sample.mode,
      .has_vast_roots = roots_need_ != RootWatch::Need::nothing,
      .may_move = may_move(),
      .candidates = regions_.is_ready()         ? Candidates::ready
                    : regions_.has_candidates() ? Candidates::awaiting_remembered_sets
                                                : Candidates::none};
}

Bytes HeapCollections::allocated_since_collection() const {
  return saturating_sub(ledger.allocated_bytes, allocated_after_);
}

Bytes HeapCollections::recent_blocks() const { return std::max(block_pool::bytes_in_use(), blocks_at_trace_); }

void HeapCollections::add_external_bytes(std::ptrdiff_t change) {
  const Bytes size = std::min(change < 0 ? -static_cast<Bytes>(change) : static_cast<Bytes>(change), heap.size);
  const auto apply = [&](Bytes before) { return change < 0 ? saturating_sub(before, size) : before + size; };
  external_growth_.update(apply);
  // Memory that a destructor frees was counted before the last collection, so it makes no room in this eden.
  if (change > 0) ledger.extra_weight += size;
}

void HeapCollections::restart_counts() {
  whole_heap_.last_end = last_collection_ = platform::now();
  if (cycle_ == nullptr) used_after_ = ledger.used();
}

void HeapCollections::note_collection(bool happened) {
  used_after_ = ledger.used();
  allocated_after_ = ledger.allocated_bytes;
  last_collection_ = platform::now();
  ledger.extra_weight = 0;
  young_doomed_ = 0;
  released_before_ = ledger.released_since_trace;
  retry_at_ = happened ? 0 : ledger.used() + std::max(ledger.used() / 4, 4_MiB);
  if (happened) root_watch_.note_collection(runtime::private_root_bytes());
  judge_roots();
}

void HeapCollections::run_young(FunctionRef<bool()> collect) {
  GLEANER_CHECK(runtime::holds_collector_lock(), "the caller holds the collector lock");
  GLEANER_REQUIRE(!whole_heap_.sweeping, "the last sweep is finished before a collection starts");
  if (cards::start_tracking() != nullptr) policy_.lack_tracking();
  if (!policy_.generational()) return;
  if (protects_for_young()) chores_.note_protection();
  const bool happened = collect();
  if (happened || policy_.generational()) note_collection(happened);
  if (happened) young_doomed_ = saturating_sub(used_after_, ledger.live_bytes);
  if (!policy_.generational() && cycle_ == nullptr) chores_.unprotect_everything();
}

void HeapCollections::young(const YoungRequest& request) {
  note_peak();
  run_young([&] { return young_.run(request, regions_, last_collection_, cycle_ != nullptr); });
  // A program may run for long on young collections alone.
  if (cycle_ == nullptr) chores_.trim(spare_to_keep());
}

void HeapCollections::mixed(const YoungRequest& request, Duration budget) {
  run_young([&] { return collect_mixed(young_, regions_, request, budget); });
  recent_peak_ = 0;  // These pauses are there to shrink the heap.
  chores_.trim(policy_.eden());
}

void HeapCollections::full(const char* name, Workers workers, const FullRequest& request) {
  GLEANER_CHECK(runtime::holds_collector_lock(), "the caller holds the collector lock");
  GLEANER_REQUIRE(!whole_heap_.sweeping, "the last sweep is finished before a collection starts");
  abandon_cycle("the program outran it");
  abandon_regions();
  if (collect_full(whole_heap_, name, workers == Workers::all ? pause_workers() : 1, request)) {
    note_whole_heap_trace();
  } else {
    note_collection(false);
  }
}

bool HeapCollections::start_cycle(Mode mode, const CycleRequest& request) {
  GLEANER_CHECK(runtime::holds_collector_lock(), "the caller holds the collector lock");
  GLEANER_REQUIRE(!whole_heap_.sweeping, "the last sweep is finished before a collection starts");
  Cycle* cycle = mode == Mode::snapshot ? static_cast<Cycle*>(&snapshot_) : &incremental_;
  if ((roots_need_ == RootWatch::Need::snapshot && mode != Mode::snapshot) || cycle->obstacle() != nullptr)
    return false;
  if (roots_need_ != RootWatch::Need::nothing) policy_.expect_roots(root_watch_.expected());
  abandon_regions();
  if (mode == Mode::incremental_update) chores_.keep_protection();
  whole_heap_.begin(EventKind::cycle, request.name, request.cause);
  whole_heap_.sample.mode = mode;
  cycle->start(request);
  cycle_ = cycle;
  return true;
}

void HeapCollections::abandon_cycle(const char* reason) {
  if (cycle_ == nullptr) return;
  whole_heap_.must_unmark |= std::exchange(cycle_, nullptr)->abandon();
  whole_heap_.event.kind = EventKind::skipped;
  whole_heap_.event.remark("abandoned: %s", reason);
  whole_heap_.event.finish();
}

void HeapCollections::abandon_regions() {
  regions_.abandon();
  region_step_ = RegionStep::none;
}

/// This runs right after the pause, since the program is about to write to the blocks that died.
void HeapCollections::note_whole_heap_trace() {
  note_collection(true);
  allocated_after_whole_ = ledger.allocated_bytes;
  external_growth_ = 0;
  young_.set_orphaned_bytes(whole_heap_.unreached.orphaned_bytes());
  chores_.keep_protection();
  protects_for_young() ? chores_.note_protection() : chores_.unprotect_everything();
  blocks_at_trace_ = block_pool::bytes_in_use();
  note_peak();
}

void HeapCollections::note_peak() {
  const Instant now = platform::now();
  const double fading = 1 + to_milliseconds(now - std::exchange(recent_peak_at_, now)) / 1000;
  recent_peak_ = std::max(scaled(recent_peak_, 1 / fading), block_pool::bytes_in_use());
}

/// A heap whose size swings would otherwise release and touch the same pages over and over.
Bytes HeapCollections::spare_to_keep() const {
  const Bytes goal = policy_.heap_goal();
  const Bytes wanted = std::clamp(policy_.goals().leaks_only ? 0 : recent_peak_, goal + goal / 4, 2 * goal + 16_MiB);
  return saturating_sub(wanted, block_pool::bytes_in_use()) + 8_MiB;
}

void HeapCollections::plan_chores() {
  if (protects_for_young()) chores_.unprotect_spare_blocks();
  chores_.trim(is_idle ? 0 : spare_to_keep());
  // Write tracking splits huge pages, and so does each write beside a snapshot, so the next such cycle would undo it.
  chores_.join_pages(!whole_heap_.sample.has_protected && whole_heap_.sample.mode != Mode::snapshot && !is_idle &&
                     !policy_.goals().leaks_only && runtime::options.max_pause == Duration{});
}

HeapCollections::Progress HeapCollections::sweep(const Limit& limit) {
  if (!whole_heap_.sweeping || !whole_heap_.sweep(limit)) return Progress::some;
  used_after_ = std::min(ledger.weight(), whole_heap_.sample.live + whole_heap_.sample.doomed);
  plan_chores();
  return whole_heap_.event.kind == EventKind::cycle ? Progress::cycle_ended : Progress::some;
}

void HeapCollections::finish_urgent_chores() {
  while (chores_.must_unprotect()) chores_.work();
  chores_.join_pages(false);
}

void HeapCollections::work_on_regions(const Limit& limit) {
  if (hazards.guarded_heap) return abandon_regions();  // The pass would read pages that are unreadable.
  const bool more =
      region_step_ == RegionStep::choose ? regions_.choose_candidates() != 0 : !regions_.build_remembered_sets(limit);
  region_step_ = more ? RegionStep::build_sets : RegionStep::none;
}

bool HeapCollections::has_work() const {
  return cycle_ != nullptr || whole_heap_.sweeping || region_step_ != RegionStep::none || chores_.has_work() ||
         snapshot_.has_leftovers();
}

Cycle::Next HeapCollections::next() const {
  if (cycle_ != nullptr) return cycle_->next();
  return whole_heap_.is_swapping() ? Cycle::Next::may_stop_threads : Cycle::Next::runs_beside;
}

bool HeapCollections::changes_protection() const {
  return cycle_ != nullptr ? incremental_.is_protecting() : chores_.must_unprotect();
}

HeapCollections::Progress HeapCollections::work(const Limit& limit, bool allocators_wait) {
  if (cycle_ != nullptr) {
    const Cycle::Outcome outcome = cycle_->step(limit, allocators_wait);
    if (whole_heap_.sample.has_protected) chores_.note_protection();
    if (outcome.failure != nullptr) {
      abandon_cycle(outcome.failure);
      return Progress::cycle_failed;
    }
    if (outcome.is_marked) {
      cycle_ = nullptr;
      note_whole_heap_trace();
    }
  } else if (region_step_ == RegionStep::choose) {  // NOLINT(bugprone-branch-clone): the order is one of urgency.
    work_on_regions(limit);                         // This comes first, or allocation would fill the sparse blocks.
  } else if (!chores_.must_unprotect() && whole_heap_.sweeping) {
    return sweep(limit);
  } else if (!chores_.must_unprotect() && region_step_ == RegionStep::build_sets) {
    work_on_regions(limit);
  } else if (!chores_.must_unprotect() && snapshot_.has_leftovers()) {
    snapshot_.tidy_up();
  } else {
    chores_.work();
  }
  return Progress::some;
}

}  // namespace gleaner::collectors
