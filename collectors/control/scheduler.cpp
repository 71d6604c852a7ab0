#include "collectors/control/scheduler.hpp"

#include "collectors/phases/evacuator.hpp"
#include "platform/machine.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/heap/block_pool.hpp"
#include "runtime/heap/types.hpp"
#include "runtime/references/destructors.hpp"

namespace gleaner::collectors {
namespace {

using namespace std::chrono_literals;
using runtime::kUnlimited;
using runtime::ledger;
using runtime::options;
using Next = Cycle::Next;
using Progress = HeapCollections::Progress;
namespace block_pool = runtime::block_pool;

/// An allocator looks in this often while it waits for something to finish.
constexpr Bytes kLookIn = 256_KiB;
/// An allocator's share of the work that no background thread is doing.
constexpr Duration kShareOfWork = 200us;
/// However short the loans are, a remark needs some time in which to finish.
constexpr Duration kShortestLoanGoal = 200us;

bool has_anything_to_collect() {
  return runtime::has_collected_types() || options.leaks != runtime::LeakPolicy::keep || options.collect_every != 0;
}

}  // namespace

constinit Scheduler scheduler;

Goals Scheduler::make_goals() const {
  // Pauses scatter around their goal, and a loan must hold nearly all of them.
  const Duration loan_goal = std::max<Duration>(loan_length_ * 2 / 3, kShortestLoanGoal);
  Goals goals{
      .min_heap = options.min_heap,
      .max_heap = std::min<Bytes>(ledger.collected_limit, heap.size / 2),
      .young_size = options.young_size,
      .survivor_ratio = options.survivor_ratio,
      .max_tenuring = options.max_tenuring,
      .max_pause = loan_length_ != Duration{} ? std::min(runtime::pause_goal(), loan_goal) : runtime::pause_goal(),
      .time_ratio = options.time_ratio,
      .adaptive = options.adaptive,
      .start_occupancy = options.start_occupancy,
      .leaks_only = !runtime::has_collected_types(),
      .headroom = runtime::embedder().headroom_scale(),
      .lean = runtime::has_embedder(),
      .takes_snapshots = options.snapshots && collector_->is_concurrent(),
      .compact_every = options.compact_every};
  collector_->amend_goals(goals, has_movable_types_);
  return goals;
}

void Scheduler::configure(bool options_changed) {
  const bool is_first = !configured_.exchange(true);
  ledger.look_again.exchange(false);
  const bool starts_anew = is_first || runtime::has_collected_types() == policy_.goals().leaks_only;
  options_changed |= runtime::embedder().update_options();
  options_changed |= std::exchange(has_movable_types_, runtime::has_declared_types()) != has_movable_types_;
  if (options_changed || starts_anew) {
    // The default limit leaves the rest of the process some room, and does not bind malloc, which may overcommit.
    ledger.collected_limit = options.max_heap != 0 ? options.max_heap : platform::usable_memory() / 8 * 7;
    Collector*& chosen = collectors_[static_cast<std::size_t>(options.collector)];
    if (chosen == nullptr) chosen = &make_collector(options.collector, collections_, policy_);
    collector_ = chosen;
    if (starts_anew) {
      policy_ = Policy(make_goals());
      noise_unknown_ = !is_first && options.max_pause == Duration{} && options.start_occupancy == 0;
      collections_.restart_counts();
    } else {
      policy_.set_goals(make_goals());
    }
    // An embedder's programs size the heap so that a short run is never collected at all.
    if (runtime::has_embedder() && options.min_heap != 0) policy_.give_up_generations();
    processors();  // It reads files the first time, which would lengthen the first pause.
  }
  if (std::exchange(forked_, false) && collections_.cycle() != nullptr && !collections_.cycle()->survives_fork())
    collections_.abandon_cycle("the process has forked");
  if (!collections_.is_sweeping()) set_triggers();  // That would put off the checkpoint that the caller has come for.
}

HeapState Scheduler::state(Bytes upcoming, Bytes upcoming_young) const {
  HeapState now = collections_.state(upcoming, upcoming_young);
  now.cycle_is_possible &= (has_background_thread_ || is_in_loan_) && !noise_unknown_;
  return now;
}

/// malloc may pass the default limit, so its growth never ends in a failure that would clear the soft references.
Bytes Scheduler::room_for_soft_targets() const {
  if (!runtime::has_soft_references() || ledger.malloc_limit != kUnlimited) return kUnlimited;
  return saturating_sub(std::max<Bytes>(ledger.collected_limit, soft_retry_at_), block_pool::bytes_in_use());
}

Bytes Scheduler::room_until_collection(const HeapState& heap) const {
  const Bytes trigger = heap.cycle_is_marking ? policy_.failure_line() : collector_->old_trigger(heap);
  if (!heap.young_is_possible) return saturating_sub(trigger, heap.occupancy);
  // The whole heap's turn is decided when eden has been emptied, unless a large object comes first.
  const Bytes eden = collector_->eden(heap);
  return std::min(saturating_sub(trigger + eden, heap.occupancy), saturating_sub(eden, heap.eden_used));
}

void Scheduler::set_triggers() {
  GLEANER_CHECK(runtime::holds_collector_lock(), "the caller holds the collector lock");
  const Cycle* cycle = collections_.cycle();
  const bool sweeping = collections_.is_sweeping();
  if (block_pool::bytes_in_use() < ledger.collected_limit / 4 * 3) soft_retry_at_ = 0;
  // Allocators go on meanwhile. Reading this first makes the trigger err on the early side.
  const Bytes used = ledger.weight();
  const HeapState heap = state();
  Bytes trigger = used + std::min(room_until_collection(heap), room_for_soft_targets());
  if (is_behind_ || was_put_off_) trigger = look_in_at_;
  if (sweeping || !has_anything_to_collect()) trigger = kUnlimited;
  ledger.used_trigger = awaits_allocator() ? 0 : std::max(trigger, collections_.retry_at());

  // A sweep takes bytes off those in use, so its checkpoints go by what is allocated.
  const Bytes to_force =
      options.collect_every != 0 ? saturating_sub(options.collect_every, since_forced()) : kUnlimited;
  ledger.allocated_trigger = ledger.allocated_bytes + std::min(to_force, sweeping ? kLookIn : kUnlimited);

  outrun_ = cycle != nullptr && cycle->is_outrun();
  const Pacing pacing = policy_.pacing();
  // The policy's lines are occupancies, and allocators know only the ledger's weight.
  pacing_start_ = saturating_sub(pacing.start + used, heap.occupancy);
  pacing_ramp_ = pacing.ramp;
  cycle_length_ = pacing.cycle;
  longest_wait_ = pacing.longest_wait;
  full_pause_ = pacing.full_pause;
  ledger.pacing_trigger = outrun_ ? 0 : cycle != nullptr ? Bytes{pacing_start_} : kUnlimited;
  tell_waiters();

  for (const unsigned half : {0U, 1U})
    ledger.fill_limits[half] = policy_.fill_limit(half == 0, collections_.recent_blocks());
  ledger.malloc_fill_limit = policy_.generational() ? unsigned{ledger.fill_limits[0]} : runtime::kFillLevels;
  block_pool::expect(has_anything_to_collect() && !policy_.goals().leaks_only ? policy_.heap_goal() : 0);
}

/// Under an embedder a cycle's pauses are taken by an allocator. So a program with one thread is never signalled.
bool Scheduler::awaits_allocator() const { return next() == Next::pauses && runtime::has_embedder(); }

void Scheduler::tell_waiters() {
  const bool wait_helps = collections_.cycle() != nullptr && !awaits_allocator();
  if (marker_has_work_.exchange(wait_helps ? 1 : 0, std::memory_order_release) != 0 && !wait_helps)
    platform::futex_wake(marker_has_work_);
}

Duration Scheduler::delay(Bytes bytes, unsigned threads) const {
  // The cycle may be waiting for the program's leave to pause, so the program must not wait for the cycle.
  if (gate_.is_held() || gate_.wait_for_loan() != Duration{}) return {};
  const Pacing pacing{pacing_start_, pacing_ramp_, cycle_length_, longest_wait_, full_pause_};
  return std::max(pacing.delay(ledger.weight(), bytes, threads), outrun_ ? pacing.longest_wait / 4 : Duration{});
}

void Scheduler::wait_for_marker(Duration longest) {
  waiting_threads_ += 1;
  Instant now = platform::now();
  // A cycle adds up its waits before its end wakes anyone, so a long wait is counted in parts.
  for (const Instant end = now + longest; now < end && marker_has_work_.load(std::memory_order_acquire) != 0;) {
    platform::futex_wait(marker_has_work_, 1, std::min<Duration>(end - now, 1ms));
    const Instant before = std::exchange(now, platform::now());
    collections_.note_wait(now - before);
  }
  waiting_threads_ -= 1;
}

void Scheduler::on_fork_in_child() {
  forked_ = true;
  waiting_threads_ = 0;
}

/// A program that lends time gets its pauses then, unless the heap grows too far before the next loan.
bool Scheduler::waits_for_loan() const {
  return !is_in_loan_ && gate_.wait_for_loan() != Duration{} && state().occupancy < policy_.failure_line();
}

bool Scheduler::if_pause_is_bearable(FunctionRef<void()> pause) {
  if (!is_in_loan_) return !waits_for_loan() && gate_.pass(pause);
  pause();
  return true;
}

Next Scheduler::next() const { return owes_full_collection_ ? Next::pauses : collections_.next(); }

bool Scheduler::has_work() {
  if (next() == Next::runs_beside) return collections_.has_work();
  if (next() == Next::pauses && runtime::has_embedder()) return false;
  return !waits_for_loan() && !gate_.postpone_if_held();
}

void Scheduler::note(Progress progress) {
  if (progress == Progress::cycle_ended) collector_->on_cycle_end(state());
  if (progress == Progress::cycle_failed) owes_full_collection_ = true;
}

void Scheduler::take_step(const Limit& limit) {
  GLEANER_CHECK(runtime::holds_collector_lock(), "the caller holds the collector lock");
  const auto step = [&] {
    if (std::exchange(owes_full_collection_, false)) return collector_->collect_full({"concurrent mode failure"});
    note(collections_.work(limit, delay(64_KiB, 1) >= 50us));
  };
  if (next() == Next::runs_beside) return step();
  if (next() != Next::pauses || runtime::embedder().refusal() == nullptr) if_pause_is_bearable(step);
}

bool Scheduler::work(const Limit& limit) {
  take_step(limit);
  set_triggers();
  return has_work();
}

bool Scheduler::sweep(const Limit& limit) {
  const auto step = [&] { note(collections_.sweep(limit)); };
  if (collections_.is_sweeping() && next() == Next::runs_beside) step();
  if (collections_.is_sweeping() && next() != Next::runs_beside) if_pause_is_bearable(step);
  return !collections_.is_sweeping();
}

void Scheduler::finish_sweep() {
  while (collections_.is_sweeping()) note(collections_.sweep({}));
}

Bytes Scheduler::since_forced() const {
  return std::min(collections_.allocated_since_collection(),
                  saturating_sub(ledger.allocated_bytes, allocated_at_force_));
}

/// The option `collect_every` is for tests, so it goes round all the kinds of collection. A round has four turns, of
/// which the last collects the whole heap.
void Scheduler::force_collection() {
  constexpr const char* kCause = "collect_every";
  const unsigned turn = ++forced_count_;
  const HeapState heap = state();
  const bool is_young_turn =
      heap.cycle_is_marking ? turn % 2 == 0 : turn % 4 != 0 || (heap.candidates != Candidates::none && turn % 32 != 0);
  if (is_young_turn && heap.young_is_possible) collector_->collect_young(heap, kCause);
  if (!is_young_turn || !state().young_is_possible) {
    const bool is_cycle_turn = turn % 4 == 0 && turn % 16 != 0 && heap.cycle_is_possible;
    if (heap.cycle_is_marking) {
      take_step({platform::now() + kShareOfWork});
    } else if (!is_cycle_turn || !collector_->start_cycle(kCause)) {
      collector_->collect_full({kCause});
    }
  }
  // However slow the background thread is, a cycle ends in time for the last young turn of its round.
  constexpr unsigned kMostSteps = 256;
  for (unsigned step = 0; turn % 4 == 2 && collections_.cycle() != nullptr && step < kMostSteps; ++step) take_step({});
}

void Scheduler::on_growth(Bytes upcoming, bool background) {
  collections_.is_idle = false;
  has_background_thread_ = background;
  // Pauses need no longer fit the loans of a program that has stopped lending.
  if (gate_.wait_for_loan() == Duration{} && std::exchange(loan_length_, {}) != Duration{})
    policy_.set_goals(make_goals());
  const bool is_for_background =
      background && collections_.cycle() != nullptr && collections_.cycle()->needs_lasting_thread();
  if ((next() == Next::pauses && !is_for_background) || (!background && collections_.has_work()))
    take_step({platform::now() + kShareOfWork});

  // An allocator's share of a sweep grows with what has been allocated since it began, which no policy bounds.
  const bool forced = options.collect_every != 0 && since_forced() + upcoming >= options.collect_every;
  const Bytes allocated = state().allocated_since_whole_heap + upcoming;
  const Duration share =
      std::min<Duration>(kShareOfWork * (1 + 16 * allocated / policy_.heap_goal()), policy_.goals().max_pause / 4);
  if (!sweep(forced ? Limit{} : Limit{platform::now() + share})) return set_triggers();

  // New large roots call for the background thread, which the next checkpoint starts.
  const bool had_large_roots = hazards.large_roots;
  if (has_anything_to_collect()) collections_.look_at_roots();
  const bool awaits_thread = !background && hazards.large_roots != had_large_roots;

  const auto heap = [&] { return state(upcoming, upcoming < options.pretenure_size ? upcoming : 0); };
  const auto may_collect = [&] {
    return has_anything_to_collect() && ledger.used() + upcoming >= collections_.retry_at() &&
           !collections_.is_sweeping() && !owes_full_collection_;
  };
  const bool was_behind = std::exchange(is_behind_, false);
  was_put_off_ = false;
  if (forced) {
    allocated_at_force_ = ledger.allocated_bytes;
    if (!owes_full_collection_) if_pause_is_bearable([&] { force_collection(); });
  } else if (upcoming >= room_for_soft_targets()) {
    collect_now({"memory is short", false, true});
    soft_retry_at_ = block_pool::bytes_in_use() + block_pool::bytes_in_use() / 16;
  } else if (awaits_thread) {
    is_behind_ = true;
  } else if (may_collect()) {
    was_put_off_ = !if_pause_is_bearable([&] {
      if (!was_behind || collector_->why_old_is_due(heap()) == nullptr) collector_->on_growth(heap());
      // The whole heap waits for one checkpoint at most, and not for a large object that is about to take its memory.
      const char* cause = collector_->why_old_is_due(heap());
      if (cause != nullptr && (was_behind || upcoming >= kLookIn) && may_collect())
        collector_->collect_old(heap(), cause);
    });
    is_behind_ = was_put_off_ ? was_behind : may_collect() && collector_->why_old_is_due(heap()) != nullptr;
  }
  look_in_at_ = ledger.weight() + kLookIn;
  sweep({platform::now() + kShareOfWork});
  noise_unknown_ = false;
  set_triggers();
}

bool Scheduler::on_loan(Duration length) {
  const Instant start = platform::now();
  if (length > Duration{} && std::exchange(loan_length_, length) != length) policy_.set_goals(make_goals());
  // What would fall due before the next loan is done now. As much may be allocated until then as since the last.
  const bool is_regular = gate_.wait_for_loan() != Duration{};
  const Bytes expected = is_regular ? saturating_sub(ledger.allocated_bytes, allocated_at_loan_) : 0;
  const Limit limit{start + length};
  if (has_anything_to_collect()) collections_.look_at_roots();
  is_in_loan_ = true;
  is_behind_ = was_put_off_ = false;
  bool is_done = false;
  for (bool is_first = true, has_collected = false; !is_done && !limit.reached(); is_first = false) {
    runtime::wake_destructor_threads_if_owed();  // Destructors should run in the lent time too.
    // A pause starts only while there is time for it to take as long as its goal.
    const bool has_time = is_first || platform::now() + policy_.goals().max_pause < start + length;
    // A mere forecast must not make a cycle look as if it had been outrun.
    const Bytes upcoming = has_collected ? 0 : expected;
    const HeapState heap = state(collections_.cycle() != nullptr ? 0 : upcoming, upcoming);
    const bool is_due = has_anything_to_collect() && !collections_.is_sweeping() && !owes_full_collection_ &&
                        ledger.used() >= collections_.retry_at() &&
                        (room_until_collection(heap) == 0 || collector_->why_old_is_due(heap) != nullptr);
    if ((is_due || next() == Next::pauses) && (!has_time || runtime::embedder().refusal() != nullptr)) break;
    if (is_due && !std::exchange(has_collected, true)) {
      collector_->on_growth(heap);
    } else if (collections_.has_work() || owes_full_collection_) {
      take_step(limit);
      tell_waiters();  // New triggers would only bring allocators to the lock, which the loan holds to its end.
    } else if (const char* cause = is_due ? collector_->why_old_is_due(heap) : nullptr; cause != nullptr && has_time) {
      collector_->collect_old(heap, cause);
    } else {
      is_done = true;
    }
  }
  is_in_loan_ = false;

  // A program that has missed a few loans is taken to have stopped lending.
  const Instant end = platform::now();
  const Duration interval = last_loan_ != Instant{} ? end - last_loan_ : Duration{};
  gate_.expect_loan_by(end + std::clamp<Duration>(4 * interval, 100ms, 1s));
  last_loan_ = end;
  allocated_at_loan_ = ledger.allocated_bytes;
  set_triggers();
  return is_done;
}

bool Scheduler::is_fragmented() { return may_move() && block_pool::bytes_in_use() > 2 * ledger.used() + 16_MiB; }

bool Scheduler::on_idle() {
  runtime::embedder().on_idle();
  if (collections_.cycle() != nullptr || owes_full_collection_ || runtime::has_embedder()) return true;
  has_background_thread_ = true;
  const bool was_allowed = if_pause_is_bearable([&] {
    finish_sweep();
    collections_.is_idle = true;
    collections_.look_at_roots();
    // Mixed pauses need the program to allocate, so a quiet heap is compacted in one pause.
    is_fragmented() ? collector_->collect_full({"idle", true}) : collector_->collect_old(state(), "idle");
  });
  set_triggers();
  return was_allowed;
}

void Scheduler::come_to_rest(const char* reason) {
  collections_.abandon_cycle(reason);
  finish_sweep();
  set_triggers();
}

bool Scheduler::collect_now(const FullRequest& request) {
  come_to_rest(request.cause);
  collections_.is_idle = owes_full_collection_ = is_behind_ = was_put_off_ = false;
  const std::uint64_t before = ledger.full_collections;
  collector_->collect_full(request);
  finish_sweep();
  collections_.finish_urgent_chores();
  set_triggers();
  return ledger.full_collections != before;
}

}  // namespace gleaner::collectors
