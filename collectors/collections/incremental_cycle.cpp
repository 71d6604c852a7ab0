#include "collectors/collections/incremental_cycle.hpp"

#include "collectors/phases/cards.hpp"
#include "runtime/allocation/thread_heap.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/heap/types.hpp"
#include "runtime/references/destructors.hpp"
#include "runtime/references/references.hpp"
#include "runtime/roots/unseen_writers.hpp"

namespace gleaner::collectors {
namespace {

using cards::Reader;
using runtime::options;
using runtime::ReferenceBarrier;

/// Protecting this many takes about half a millisecond.
constexpr BlockIndex kBlocksPerProtect = 512;
constexpr const char* kTrackingLost = "write tracking was lost";

/// Looks at a sample of the blocks.
Bytes estimate_marked_bytes() {
  const runtime::BlockList all = runtime::BlockList::all();
  const std::size_t stride = all.size() / 1024 * 2 + 1;
  Bytes marked = 0;
  for (std::size_t position = 0; position < all.size(); position += stride) {
    const Slots slots = heap.slots_of(all[position]);
    for (unsigned at = 0; at < slots.count; at += 64) {
      marked += static_cast<Bytes>(std::popcount(kMarkedObjects.find(slots.state + at, slots.count - at))) *
                std::min(slots.size, runtime::kBlockBytes);
    }
  }
  return marked * stride;
}

}  // namespace

/// It grows with each overrun, so that a program that writes without end still gets its collection. No round of
/// precleaning lessens the pages that are exempt from protection, so they get time of their own.
Duration IncrementalCycle::remark_budget() const {
  const Duration for_exempt = time_to_scan(cards::exempt_bytes() / kPageBytes);
  return (whole_heap_.policy.remark_budget() + for_exempt) * (1U << std::min(state_.overruns / 2, 20U));
}

/// Whether a remark would have time for this many pages, with some to spare for what they lead to.
bool IncrementalCycle::fits_in_remark(std::size_t pages) const {
  const std::size_t exempt = std::min(pages, cards::exempt_bytes() / kPageBytes);
  return time_to_scan(pages - exempt) <= from_ns(in_ns(remark_budget() - time_to_scan(exempt)) * tuning::kRemarkAim);
}

Duration IncrementalCycle::time_to_scan(std::size_t pages) const {
  return from_ns(scan_ns_per_page_ * static_cast<double>(pages) / pause_workers());
}

Marker::Job IncrementalCycle::concurrent_job(const Limit& limit) const {
  // Threads that wait for the marker leave their processors to it.
  return {.workers = state_.behind ? std::max(pause_workers(), concurrent_workers()) : concurrent_workers(),
          .concurrent = true,
          .limit = limit};
}

void IncrementalCycle::end_marking() {
  heap.new_state = slot_state::kNew;
  heap.is_marked_concurrently.store(false, std::memory_order_relaxed);
  runtime::set_reference_barrier(ReferenceBarrier::none);
  state_.step = Step::idle;
}

/// Scans the marked objects on the pages whose cards are set, and traces on.
bool IncrementalCycle::rescan(const Marker::Job& job) {
  marker().seed(job.concurrent, [](Tracer& tracer) {
    runtime::take_barrier_roots([&](Range roots) { tracer.scan(roots, false); });
    runtime::for_each_adopted_stack([&](const Slot& stack) {
      if (runtime::is_untracked_stack(stack) && kMarkedObjects.pattern.matches(slot_state::load(stack.state)))
        tracer.scan(stack.range(), true);
    });
  });
  cards::list(Reader::cycle, dirty_);
  // First the pages and then the trace, or objects that the trace has just scanned would be scanned again.
  Marker::Job pages_only = job;
  pages_only.follow = false;
  const auto scan_pages = [&](Tracer& tracer, std::size_t index) {
    const Pages pages = dirty_[index];
    cards::of(Reader::cycle, pages.block) = 0;
    tracer.scan(pages, kMarkedObjects);
    // Leaks stay unmarked though what they hold is kept, and a program that hides them may move pointers among them.
    if (state_.past_remark && options.leaks != runtime::LeakPolicy::keep &&
        heap.descriptor(pages.block).has(BlockDescriptor::kExplicit))
      tracer.scan(pages, Selection{dead_after(Trace::whole)});
  };
  const Instant start = platform::now();
  const bool scanned = marker().run(pages_only, dirty_.size(), scan_pages);
  state_.scanning += (platform::now() - start) * job.workers;
  return scanned && marker().drain(job);
}

void IncrementalCycle::mark_roots(const Pause& pause) {
  marker().run({.workers = pause_workers(), .follow = false}, pause.share_count(),
               [&](Tracer& tracer, std::size_t share) { pause.scan_share(tracer, share); });
}

const char* IncrementalCycle::protect() {
  const BlockIndex top = heap.used(runtime::Half::scanned).end;
  const BlockIndex end = std::min(top, state_.protected_to + kBlocksPerProtect);
  // Unused blocks are about to be written.
  dirty_.clear();
  for (BlockIndex block = std::exchange(state_.protected_to, end); block < end; ++block) {
    if (heap.descriptor(block).flags != 0) dirty_.push_back({block, kAllCards});
  }
  if (!cards::protect(dirty_.span(), [](BlockIndex) { return true; })) return kTrackingLost;
  event().end_phase("protect", false);
  whole_heap_.sample.has_protected = true;
  if (end == top) state_.step = Step::initial_mark;
  return nullptr;
}

const char* IncrementalCycle::initial_mark() {
  const Pause pause(event(), "initial mark", runtime::RootScope::cycle_start);
  if (pause.failure() != nullptr) return pause.failure();
  if (hazards.guarded_heap) return "the program has made part of the heap unreadable";
  cards::clear(Reader::cycle);  // Nothing has been scanned yet.
  heap.is_marked_concurrently.store(true, std::memory_order_relaxed);
  runtime::set_reference_barrier(ReferenceBarrier::values);
  mark_roots(pause);
  whole_heap_.sample.fixed = std::min(event().end_phase("initial mark"), pause.own_time());
  // What lies near the roots is what the program is about to change. If it cut those links first, as a queue or a splay
  // tree does, the trace would find nothing, and the remark would have it all to do.
  const Duration head_start = from_ns(in_ns(whole_heap_.policy.goals().max_pause) * tuning::kHeadStartShare);
  marker().drain({.limit = {platform::now() + head_start}});
  whole_heap_.sample.marking += event().end_phase("initial mark");
  state_.step = Step::mark;
  return nullptr;
}

void IncrementalCycle::mark(const Limit& limit) {
  bool more_roots = true;
  bool drained = false;
  while ((drained = marker().drain(concurrent_job(limit))) && more_roots && !limit.reached()) {
    marker().seed(true, [&](Tracer& tracer) {
      more_roots = runtime::read_clean_roots([&](Range copy) { tracer.scan(copy, true); });
    });
  }
  if (drained && !more_roots) {
    // The queue is a root, since its destructors run beside this trace. No sweep adds to it from here on.
    marker().seed(true, [](Tracer& tracer) {
      runtime::destructor_queue::for_each_waiting(Trace::whole, [&](Address object) { tracer.mark(object); });
    });
    whole_heap_.sample.first_marked = std::max<Bytes>(estimate_marked_bytes(), 1);
    state_.step = Step::harvest;
  }
  whole_heap_.sample.marking += event().end_phase("concurrent mark", false);
}

const char* IncrementalCycle::harvest() {
  if (!cards::harvest(1)) return kTrackingLost;
  cards::list(Reader::cycle, dirty_);
  state_.pages = 0;
  for (const Pages pages : dirty_) state_.pages += static_cast<std::size_t>(std::popcount(pages.cards));
  // A round without protection takes no page off the remark, but it does trace what the first trace has missed.
  state_.is_last_round =
      whole_heap_.sample.mode == Mode::late_protection && state_.overruns == 0 && fits_in_remark(state_.pages);
  if (!state_.is_last_round) {
    if (!cards::protect(dirty_.span(), [](BlockIndex) { return true; })) return kTrackingLost;
    runtime::look_for_pinned_memory();
    if (const char* writer = runtime::unseen_writer()) return writer;
    cards::await_device_writes();
    whole_heap_.sample.has_protected = true;
  }
  state_.scanning = {};
  state_.round = event().end_phase("preclean", false);
  state_.step = Step::preclean;
  return nullptr;
}

void IncrementalCycle::preclean(const Limit& limit) {
  constexpr unsigned kMostStalledRounds = 6, kFewestTimedPages = 256;
  const bool complete = rescan(concurrent_job(limit));
  const Duration took = event().end_phase("preclean", false);
  state_.round += took;
  // A remark overruns when the first trace has missed much, which is then traced here.
  if (state_.overruns != 0) whole_heap_.sample.marking += took;
  if (!complete) return;
  state_.stalled_rounds = state_.round < state_.best_round / 4 * 3 ? 0 : state_.stalled_rounds + 1;
  const bool has_halved = state_.round < state_.best_round / 2;
  state_.best_round = std::min(state_.best_round, state_.round);
  if (state_.pages >= kFewestTimedPages) scan_ns_per_page_ = in_ns(state_.scanning) / static_cast<double>(state_.pages);
  // The remark has about as much to do as this round had. Each further round costs the program its faults, so once
  // the remark would fit, they go on only for as long as they halve.
  const bool is_short = state_.round <= remark_budget() / 12;
  const bool is_bearable = !has_halved && fits_in_remark(state_.pages);
  state_.step = state_.is_last_round || is_short || is_bearable || state_.stalled_rounds >= kMostStalledRounds
                    ? Step::remark
                    : Step::harvest;
}

/// At the first remark that completes. False if it must go on after the pause.
bool IncrementalCycle::trace_unreached(const Pause& pause, const Marker::Job& job) {
  if (std::exchange(state_.past_remark, true)) return true;
  const Instant start = platform::now();
  whole_heap_.unreached.begin(pause, nullptr, Unreached::Queue::marked);
  // Steps that cannot end in this pause would only lengthen it.
  const bool may_fit = whole_heap_.policy.predict_for_dead(runtime::ledger.used()) <= remark_budget() &&
                       options.fault != runtime::Fault::second_remark;
  const bool is_done = may_fit && whole_heap_.unreached.run(job);
  whole_heap_.sample.for_dead = platform::now() - start;
  return is_done;
}

const char* IncrementalCycle::remark() {
  const Pause pause(event(), state_.remark_name, runtime::RootScope::cycle_end);
  if (pause.failure() != nullptr) return pause.failure();
  if (!cards::harvest(pause_workers())) return kTrackingLost;
  cards::recall_unawaited_cards();
  mark_roots(pause);
  const Marker::Job job{.workers = pause_workers(), .limit = {platform::now() + remark_budget()}};
  if (!rescan(job)) {
    ++state_.overruns;
    state_.step = Step::harvest;
  } else if (!trace_unreached(pause, job)) {
    whole_heap_.sample.threads = runtime::drop_all_runs();  // Their slots are unmarked.
    heap.new_state = slot_state::kNew & ~slot_state::kWhite;
    runtime::set_reference_barrier(ReferenceBarrier::values_and_reads);
    state_.step = Step::unreached;
  } else {
    end_marking();
    // As a pause would take.
    const unsigned speedup = std::max(pause_workers() / concurrent_workers(), 1U);
    whole_heap_.sample.narrow = marker().was_narrow();
    if (!whole_heap_.sample.narrow) whole_heap_.sample.marking /= speedup;
    whole_heap_.sample.for_dead += state_.for_unreached / speedup;
    whole_heap_.sample.faults = cards::take_fault_count();
    whole_heap_.end_trace(pause, false);
    if (!whole_heap_.sample.has_protected) event().remark("no page was protected");
    if (state_.overruns != 0) event().remark("%s ran out of time %u times", state_.remark_name, state_.overruns);
  }
  event().end_phase(state_.remark_name);
  return nullptr;
}

const char* IncrementalCycle::obstacle() { return cards::start_tracking(); }

void IncrementalCycle::start(const CycleRequest& request) {
  const bool protects = whole_heap_.sample.mode == Mode::incremental_update;
  state_ = {.step = protects ? Step::protect : Step::initial_mark, .remark_name = request.last_pause_name};
}

Cycle::Outcome IncrementalCycle::step(const Limit& limit, bool allocators_wait) {
  if (runtime::embedder().needs_one_pause()) return {false, "the program now needs the heap marked in one pause"};
  const char* failure = nullptr;
  state_.behind = (is_outrun() || allocators_wait) && !marker().was_narrow();
  event().begin_phase();
  switch (state_.step) {
    case Step::idle:
      break;
    case Step::protect:
      failure = protect();
      break;
    case Step::initial_mark:
      failure = initial_mark();
      break;
    case Step::mark:
      mark(limit);
      break;
    case Step::harvest:
      failure = harvest();
      break;
    case Step::preclean:
      preclean(limit);
      break;
    case Step::remark:
      failure = remark();
      break;
    case Step::unreached:
      if (whole_heap_.unreached.run(concurrent_job(limit))) state_.step = Step::harvest;
      state_.for_unreached += event().end_phase("destructors and orphans", false);
      break;
  }
  return {state_.step == Step::idle, failure};
}

bool IncrementalCycle::abandon() {
  end_marking();
  marker().reset();
  return true;
}

Cycle::Next IncrementalCycle::next() const {
  if (state_.step == Step::initial_mark || state_.step == Step::remark) return Next::pauses;
  return state_.step == Step::harvest ? Next::may_stop_threads : Next::runs_beside;
}

}  // namespace gleaner::collectors
