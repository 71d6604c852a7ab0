#include "collectors/control/schedule.hpp"

#include "collectors/collections/cycle.hpp"
#include "collectors/collections/young.hpp"
#include "collectors/phases/cards.hpp"
#include "collectors/phases/evacuator.hpp"
#include "collectors/phases/regions.hpp"
#include "collectors/plan.hpp"
#include "platform/machine.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/heap/block_pool.hpp"
#include "runtime/heap/types.hpp"

namespace gleaner::collectors::schedule {
namespace {

using namespace std::chrono_literals;
using runtime::kUnlimited;
using runtime::ledger;
using runtime::options;
namespace block_pool = runtime::block_pool;

/// How often an allocator looks in while it waits for something to finish.
constexpr Bytes kLookIn = 256_KiB;
/// An allocator's share of the work that no background thread is doing.
constexpr Duration kShareOfWork = 200us;
/// While old regions wait, eden is small, so that the pauses have time for them and come often.
constexpr Bytes kMixedEden = 1_MiB;

/// What follows a sweep, in this order.
struct Chores {
  /// Protected pages that would fault to no purpose.
  platform::OwnVector<Range> to_unprotect;
  bool choose_regions;
  bool build_sets;
  bool join_pages;
  /// Spare memory beyond this goes back to the system.
  Bytes spare_to_keep = kUnlimited;
};

constinit Policy policy;
constinit std::atomic<bool> configured{false};
constinit Chores chores{};
constinit Bytes used_after_collection = 0, allocated_after_collection = 0, allocated_after_whole = 0;
constinit Instant last_collection;
/// As of the last collection: what it doomed if it was a young one, and the ledger's `released_since_trace`.
constinit Bytes young_doomed = 0, released_before_collection = 0;
/// The most that the heap's blocks came to, fading by half in about a second.
constinit Bytes recent_peak = 0;
constinit Instant recent_peak_at;
constinit Bytes blocks_at_trace = 0;
/// After a collection that had to be skipped, the heap grows to this before the next try.
constinit Bytes retry_at = 0;
/// The cause of a full collection that waits for the next checkpoint.
constinit const char* put_off = nullptr;
constinit unsigned forced_count = 0, uncompacted_count = 0;
constinit bool idle = false, maybe_protected = false;
/// The program had a heap before its first collected object. A trace must fill the blacklist before that is placed.
constinit bool noise_unknown = false;
/// Soft references are not cleared again until the heap's blocks have come to this.
constinit Bytes soft_retry_at = 0;
/// What delay() reads without the lock. A mix of old and new values gives one wrong delay, which is still bounded.
constinit runtime::Relaxed<bool> outrun;
constinit runtime::Relaxed<Bytes> pacing_start, failure_line = 1;
constinit runtime::Relaxed<Duration> pause_goal;

bool has_anything_to_collect() {
  return runtime::has_collected_types() || options.leaks != runtime::LeakPolicy::keep || options.collect_every != 0;
}

Bytes eden() {
  return regions::is_ready() ? std::min(policy.eden(), std::max(policy.eden() / 4, kMixedEden)) : policy.eden();
}
Bytes eden_used() { return saturating_sub(ledger.used() + ledger.extra_weight, used_after_collection); }
bool young_is_possible() { return policy.generational() && cycle::allows_young() && !whole_heap.must_unmark; }

/// Whether one pause would be short enough to be better than a cycle.
bool is_pause_bearable() {
  // What dies during a cycle stays until the next, and then for its destructor, which triples a small heap.
  if (runtime::has_destructible_types() && policy.allows_long_pauses())
    return policy.predict_tracing(ledger.used()) <= 4 * runtime::pause_goal();
  // A program that only leaks is spared the tracking until pauses get long.
  const Duration bearable = policy.goals().leaks_only ? 8 * runtime::pause_goal() : runtime::pause_goal() / 5;
  return policy.predict_marking(ledger.used()) <= bearable;
}

bool prefers_cycle() {
  return plan().is_concurrent() && !hazards.guarded_heap && !whole_heap.must_unmark &&
         (!policy.avoids_cycles() || hazards.large_roots || needs_generations()) &&
         !runtime::embedder().needs_one_pause() &&
         (!is_pause_bearable() || (hazards.large_roots && !policy.goals().leaks_only) || options.start_occupancy != 0 ||
          (plan().evacuates_regions && may_move()));
}

/// The policy's lines allow for what the last whole-heap trace doomed, and for nothing else that waits for destructors.
Bytes adjusted(Bytes line) { return saturating_sub(line + young_doomed, released_before_collection); }

Bytes whole_heap_trigger() { return adjusted(prefers_cycle() ? policy.cycle_start() : policy.heap_goal()); }

Bytes forced_at() {
  return options.collect_every != 0 ? allocated_after_collection + options.collect_every : kUnlimited;
}

/// An allocator's share of a sweep grows with what has been allocated since it began, which no policy bounds.
Duration share_of_sweep(Bytes upcoming) {
  const Bytes allocated = saturating_sub(ledger.allocated_bytes, allocated_after_whole) + upcoming;
  return std::min<Duration>(kShareOfWork * (1 + 16 * allocated / policy.heap_goal()), runtime::pause_goal() / 4);
}

/// malloc may pass the default limit, so its growth never ends in a failure that would clear the soft references.
Bytes room_for_soft_targets() {
  if (!runtime::has_soft_references() || ledger.malloc_limit != kUnlimited) return kUnlimited;
  if (block_pool::bytes_in_use() < ledger.collected_limit / 4 * 3) soft_retry_at = 0;
  return saturating_sub(std::max<Bytes>(ledger.collected_limit, soft_retry_at), block_pool::bytes_in_use());
}

void set_triggers() {
  Bytes trigger = cycle::is_marking() ? policy.failure_line() : whole_heap_trigger();
  if (young_is_possible()) {
    // The whole heap's turn is decided when eden has been emptied, unless a large object comes first.
    trigger = std::min(trigger + eden(), used_after_collection + eden());
  }
  if (put_off != nullptr) trigger = std::min(trigger, used_after_collection + kLookIn);
  trigger = std::min(trigger, ledger.used() + room_for_soft_targets());
  if (whole_heap.sweeping) trigger = kUnlimited;
  ledger.used_trigger = has_anything_to_collect() ? std::max(trigger, retry_at) : kUnlimited;
  if (cycle::awaits_permission()) ledger.used_trigger = 0;
  outrun = cycle::is_outrun();
  pacing_start = policy.pacing_start();
  failure_line = policy.failure_line();
  pause_goal = runtime::pause_goal();
  ledger.pacing_trigger = outrun ? 0 : cycle::is_marking() ? policy.pacing_start() : kUnlimited;
  // A sweep takes bytes off those in use, so its checkpoints go by what is allocated.
  ledger.allocated_trigger = std::min(forced_at(), whole_heap.sweeping ? ledger.allocated_bytes + kLookIn : kUnlimited);
  const Bytes in_blocks = std::max(block_pool::bytes_in_use(), blocks_at_trace);
  for (const unsigned half : {0U, 1U}) ledger.fill_limits[half] = policy.fill_limit(half == 0, in_blocks);
  ledger.malloc_fill_limit = policy.generational() ? unsigned{ledger.fill_limits[0]} : runtime::kFillLevels;
  block_pool::expect(has_anything_to_collect() && !policy.goals().leaks_only ? policy.heap_goal() : 0);
}

void note_collection(bool happened) {
  used_after_collection = ledger.used();
  allocated_after_collection = ledger.allocated_bytes;
  last_collection = platform::now();
  ledger.extra_weight = 0;
  young_doomed = 0;
  released_before_collection = ledger.released_since_trace;
  retry_at = happened ? 0 : ledger.used() + std::max(ledger.used() / 4, 4_MiB);
}

void note_protection() {
  if (!std::exchange(maybe_protected, true)) block_pool::note_split_pages();
}

void unprotect_everything() {
  if (std::exchange(maybe_protected, false))
    chores.to_unprotect.push_back(heap.range(heap.used(runtime::Half::scanned)));
}

/// Right after the pause, since the program is about to write to the blocks that died.
void after_trace() {
  put_off = nullptr;
  note_collection(true);
  allocated_after_whole = ledger.allocated_bytes;
  chores.to_unprotect.clear();
  if (!policy.generational()) unprotect_everything();
  if (policy.generational()) note_protection();
  const Duration since = last_collection - std::exchange(recent_peak_at, last_collection);
  const auto faded = static_cast<Bytes>(static_cast<double>(recent_peak) / (1 + to_milliseconds(since) / 1000));
  blocks_at_trace = block_pool::bytes_in_use();
  recent_peak = std::max(faded, blocks_at_trace);
}

bool sweep(const Limit& limit) {
  if (!whole_heap.sweeping) return true;
  if (!whole_heap.sweep(policy, limit)) return false;
  used_after_collection =
      std::min(ledger.used() + ledger.extra_weight, whole_heap.sample.live + whole_heap.sample.doomed);
  if (policy.generational()) block_pool::for_each_spare_run([](Range run) { chores.to_unprotect.push_back(run); });
  chores.choose_regions =
      plan().evacuates_regions && whole_heap.event.kind == EventKind::cycle && policy.generational() && may_move();
  // A heap whose size swings would otherwise release and touch the same pages over and over.
  const Bytes goal = policy.heap_goal();
  const Bytes wanted = std::clamp(policy.goals().leaks_only ? 0 : recent_peak, goal + goal / 4, 2 * goal + 16_MiB);
  chores.spare_to_keep = idle ? 0 : saturating_sub(wanted, block_pool::bytes_in_use()) + 8_MiB;
  chores.join_pages = whole_heap.event.kind == EventKind::full && !maybe_protected && !idle &&
                      !policy.goals().leaks_only && !policy.goals().strict_pauses;
  return true;
}

bool full(FullRequest request) {
  chores.choose_regions = chores.build_sets = false;
  // Only CMS leaves the heap as it lies.
  request.compact |= options.collector != runtime::CollectorKind::cms || uncompacted_count >= options.compact_every;
  uncompacted_count = request.compact ? 0 : uncompacted_count + 1;
  if (!collect_full(policy, request)) {
    note_collection(false);
    return false;
  }
  after_trace();
  return true;
}

void collect_whole_heap(const char* cause, bool as_cycle) {
  if (as_cycle && cards::start_tracking() == nullptr) {
    chores.to_unprotect.clear();
    chores.choose_regions = chores.build_sets = false;
    note_protection();
    cycle::start(cause);
  } else if (full({cause})) {
    sweep({platform::now() + kShareOfWork});
  }
}

bool young(const char* cause) {
  if (cards::start_tracking() != nullptr) policy.give_up_generations();
  if (!policy.generational()) return false;
  note_protection();
  const bool was_mixed = regions::is_ready();
  const bool happened = collect_young(policy, cause, last_collection);
  if (happened || policy.generational()) note_collection(happened);
  if (happened) young_doomed = saturating_sub(used_after_collection, ledger.live_bytes);
  if (!policy.generational() && !cycle::is_marking()) unprotect_everything();
  if (was_mixed) chores.spare_to_keep = policy.eden();
  return happened;
}

/// collect_every: goes round all the kinds of collection.
void force(bool background) {
  constexpr const char* kCause = "collect_every";
  const unsigned turn = ++forced_count;
  allocated_after_collection = ledger.allocated_bytes;
  if (cycle::is_marking() && !(young_is_possible() && turn % 2 == 0)) {
    work({platform::now() + kShareOfWork});
  } else if (cycle::is_marking() || turn % 4 != 0 || (regions::has_candidates() && turn % 32 != 0)) {
    if ((!young_is_possible() || !young(kCause)) && !cycle::is_marking()) collect_whole_heap(kCause, false);
  } else {
    const bool may_cycle = background && plan().is_concurrent() && !hazards.guarded_heap && !whole_heap.must_unmark;
    collect_whole_heap(kCause, may_cycle && turn % 16 != 0);
  }
  // However slow the background thread is, a cycle ends in time for the last young turn of its round.
  constexpr unsigned kMostSteps = 256;
  for (unsigned step = 0; turn % 4 == 2 && cycle::is_marking() && step < kMostSteps; ++step) work({});
}

void unprotect_some() {
  constexpr Bytes kAtOnce = 16_MiB;
  Range& last = chores.to_unprotect.back();
  const Range part{last.begin, std::min(last.end, last.begin + kAtOnce)};
  cards::unprotect(part);
  last.begin = part.end;
  if (last.empty()) chores.to_unprotect.pop_back();
}

}  // namespace

void configure() {
  const bool is_first = !configured.exchange(true);
  ledger.look_again.exchange(false);
  const bool leaks_only = !runtime::has_collected_types();
  const bool starts_anew = is_first || leaks_only != policy.goals().leaks_only;
  if (runtime::embedder().update_options() || starts_anew) {
    // The default limit leaves the rest of the process some room, and does not bind malloc, which may overcommit.
    const Bytes limit = options.max_heap != 0 ? options.max_heap : platform::usable_memory() / 8 * 7;
    ledger.collected_limit = limit;
    const Goals goals{.min_heap = options.min_heap,
                      .max_heap = std::min(limit, heap.size / 2),
                      .young_size = options.young_size,
                      .survivor_ratio = options.survivor_ratio,
                      .max_tenuring = options.max_tenuring,
                      .max_pause = runtime::pause_goal(),
                      .strict_pauses = options.max_pause != Duration::zero() || options.start_occupancy != 0,
                      .time_ratio = options.time_ratio,
                      .adaptive = options.adaptive,
                      .start_occupancy = options.start_occupancy,
                      .throughput = plan().sizes_for_throughput,
                      .leaks_only = leaks_only,
                      .headroom = runtime::embedder().headroom_scale()};
    if (starts_anew) {
      policy = Policy(goals);
      noise_unknown = !is_first && !goals.strict_pauses;
    } else {
      policy.set_goals(goals);
    }
    // An embedder's programs size the heap so that a short run is never collected at all.
    if (runtime::has_embedder() && options.min_heap != 0) policy.give_up_generations();
    pause_workers();  // It reads files the first time, which would lengthen the first pause.
    if (starts_anew) whole_heap.last_end = last_collection = platform::now();
    if (starts_anew && !cycle::is_marking()) used_after_collection = ledger.used();
  }
  if (!whole_heap.sweeping) set_triggers();  // That would put off the checkpoint that the caller has come for.
}

bool is_configured() { return configured; }

void on_growth(Bytes upcoming, bool background) {
  idle = false;
  const bool forced = ledger.allocated_bytes + upcoming >= forced_at();
  if (cycle::awaits_permission() || (!background && has_work())) work({platform::now() + kShareOfWork});
  if (!sweep(forced ? Limit{} : Limit{platform::now() + share_of_sweep(upcoming)})) return set_triggers();

  const bool due = has_anything_to_collect() && ledger.used() + upcoming >= retry_at;
  if (forced) {
    force(background);
  } else if (upcoming >= room_for_soft_targets()) {
    collect_now({"memory is short", false, true});
    soft_retry_at = block_pool::bytes_in_use() + block_pool::bytes_in_use() / 16;
  } else if (due && cycle::is_marking() && ledger.used() >= policy.failure_line()) {
    cycle::abandon("the program outran it");
    policy.note_costly_cycle(true);
    full({"concurrent mode failure"});
  } else if (due) {
    const bool eden_full =
        young_is_possible() && eden_used() + (upcoming < options.pretenure_size ? upcoming : 0) >= eden();
    if (eden_full) young("eden full");
    const Bytes expected = ledger.used() + upcoming + (young_is_possible() ? saturating_sub(eden(), eden_used()) : 0);
    const bool waited_long =
        eden_full && ledger.allocated_bytes - allocated_after_whole >= policy.patience() && !regions::has_candidates();
    // Mixed pauses have until the goal to finish.
    const Bytes trigger = regions::has_candidates() ? adjusted(policy.heap_goal()) : whole_heap_trigger();
    const bool has_waited = put_off != nullptr;
    const char* cause = std::exchange(put_off, nullptr);
    if (expected + ledger.extra_weight >= trigger || waited_long) cause = waited_long ? "periodic" : "occupancy";
    if (cause != nullptr && !cycle::is_marking() && ledger.used() + upcoming >= retry_at) {
      const bool as_cycle = background && prefers_cycle() && !noise_unknown;
      // The program would feel two pauses in a row as one.
      if (eden_full && !has_waited && !as_cycle && upcoming < kLookIn) {
        put_off = cause;
      } else {
        collect_whole_heap(cause, as_cycle);
      }
    }
  }
  noise_unknown = false;
  set_triggers();
}

bool is_fragmented() { return may_move() && block_pool::bytes_in_use() > 2 * ledger.used() + 16_MiB; }

void on_idle() {
  if (cycle::is_marking() || !sweep({}) || runtime::has_embedder()) return;
  idle = true;
  // Mixed pauses need the program to allocate, so a quiet heap is compacted in one pause.
  if (is_fragmented()) {
    full({"idle", true});
  } else {
    collect_whole_heap("idle", prefers_cycle());
  }
  set_triggers();
}

void come_to_rest(const char* reason) {
  cycle::abandon(reason);
  sweep({});
  set_triggers();
}

bool collect_now(const FullRequest& request) {
  come_to_rest(request.cause);
  idle = false;
  const bool happened = full(request);
  sweep({});
  while (!chores.to_unprotect.empty()) unprotect_some();
  chores.join_pages = false;
  set_triggers();
  return happened;
}

bool has_work() {
  if (cycle::is_marking()) return !cycle::awaits_permission();
  return whole_heap.sweeping || !chores.to_unprotect.empty() || chores.choose_regions || chores.build_sets ||
         chores.join_pages || chores.spare_to_keep != kUnlimited;
}

bool work(const Limit& limit) {
  if (cycle::is_marking()) {
    const cycle::Progress progress = cycle::step(policy, limit);
    if (progress == cycle::Progress::marked) after_trace();
    if (progress == cycle::Progress::failed) full({"concurrent mode failure"});
  } else if (std::exchange(chores.choose_regions, false)) {
    chores.build_sets = !hazards.guarded_heap && regions::choose_candidates() != 0;
  } else if (!chores.to_unprotect.empty()) {
    unprotect_some();
  } else if (whole_heap.sweeping) {
    sweep(limit);
  } else if (chores.build_sets) {
    if (hazards.guarded_heap) regions::abandon();
    chores.build_sets = !hazards.guarded_heap && !regions::build_remembered_sets(limit);
  } else if (std::exchange(chores.join_pages, false)) {
    block_pool::set_joining(!maybe_protected);
  } else if (chores.spare_to_keep != kUnlimited && !block_pool::trim(chores.spare_to_keep, 4_MiB)) {
    chores.spare_to_keep = kUnlimited;
  }
  set_triggers();
  return has_work();
}

Duration delay(Bytes bytes) {
  const Duration paced = Pacing{pacing_start, failure_line, pause_goal}.delay(ledger.used(), bytes);
  return outrun ? std::max<Duration>(paced, Duration(pause_goal) / 16) : paced;
}

}  // namespace gleaner::collectors::schedule
