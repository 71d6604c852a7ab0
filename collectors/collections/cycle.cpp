#include "collectors/collections/cycle.hpp"

#include "collectors/collections/whole_heap.hpp"
#include "collectors/phases/cards.hpp"
#include "collectors/phases/regions.hpp"
#include "collectors/plan.hpp"
#include "runtime/allocation/thread_heap.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/heap/types.hpp"
#include "runtime/references/destructors.hpp"
#include "runtime/references/references.hpp"

namespace gleaner::collectors::cycle {
namespace {

using cards::Reader;
using runtime::ledger;
using runtime::options;
using runtime::ReferenceBarrier;

enum class Step : std::uint8_t { idle, protect, initial_mark, mark, harvest, preclean, remark, unreached };

/// Protecting this many takes about half a millisecond.
constexpr BlockIndex kBlocksPerProtect = 512;
constexpr const char* kTrackingLost = "write tracking was lost";

struct State {
  Step step = Step::idle;
  BlockIndex protected_to = 0;
  Bytes used_at_start = 0;
  /// The steps for the unreached have begun.
  bool past_remark = false;
  /// Of this round of precleaning, and the shortest so far.
  Duration round{}, best_round = Duration::max();
  Duration for_unreached{};
  /// Rounds in a row that were not clearly the shortest.
  unsigned stalled_rounds = 0;
  unsigned overruns = 0;
  /// In this round: the size of the written pages.
  Bytes rewritten = 0;
  bool gave_in = false;
  /// Allocators spend most of their time waiting.
  bool behind = false;
};
constinit State state;
constinit runtime::Relaxed<Duration> waited;
constinit platform::OwnVector<Pages> dirty;

Event& event() { return whole_heap.event; }
Marker& marker() { return whole_heap.marker; }
const char* remark_name() { return plan().evacuates_regions ? "final mark" : "remark"; }

/// Each overrun doubles it, so that a program that writes without end still gets its collection.
Duration remark_budget() {
  return state.gave_in ? kLongestUnaskedPause : runtime::pause_goal() / 12 * (1U << std::min(state.overruns, 20U));
}

Marker::Job concurrent_job(const Limit& limit) {
  // Threads that wait for the marker leave their processors to it.
  return {.workers = state.behind ? std::max(pause_workers(), concurrent_workers()) : concurrent_workers(),
          .concurrent = true,
          .limit = limit};
}

void end_marking() {
  heap.new_state = slot_state::kNew;
  heap.is_marked_concurrently.store(false, std::memory_order_relaxed);
  runtime::set_reference_barrier(ReferenceBarrier::none);
  state.step = Step::idle;
}

/// From a sample of the blocks.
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

/// Scans the marked objects on the pages whose cards are set, and traces on.
bool rescan(const Marker::Job& job) {
  marker().seed(job.concurrent, [](Tracer& tracer) {
    runtime::take_barrier_roots([&](Range roots) { tracer.scan(roots, false); });
    runtime::for_each_adopted_stack([&](const Slot& stack) {
      if (runtime::is_untracked_stack(stack) && kMarkedObjects.pattern.matches(slot_state::load(stack.state)))
        tracer.scan(stack.range(), true);
    });
  });
  cards::list(Reader::cycle, dirty);
  // First the pages and then the trace, or objects that the trace has just scanned would be scanned again.
  Marker::Job pages_only = job;
  pages_only.follow = false;
  const auto scan_pages = [](Tracer& tracer, std::size_t index) {
    const Pages pages = dirty[index];
    cards::of(Reader::cycle, pages.block) = 0;
    tracer.scan(pages, kMarkedObjects);
    // Leaks stay unmarked though what they hold is kept, and a program that hides them may move pointers among them.
    if (state.past_remark && options.leaks != runtime::LeakPolicy::keep &&
        heap.descriptor(pages.block).has(BlockDescriptor::kExplicit))
      tracer.scan(pages, Selection{dead_after(Trace::whole)});
  };
  return marker().run(pages_only, dirty.size(), scan_pages) && marker().drain(job);
}

void mark_roots(const Pause& pause) {
  marker().run({.workers = pause_workers(), .follow = false}, pause.share_count(),
               [&](Tracer& tracer, std::size_t share) { pause.scan_share(tracer, share); });
}

const char* protect() {
  const BlockIndex top = heap.used(runtime::Half::scanned).end;
  const BlockIndex end = std::min(top, state.protected_to + kBlocksPerProtect);
  // Unused blocks are about to be written.
  dirty.clear();
  for (BlockIndex block = std::exchange(state.protected_to, end); block < end; ++block) {
    if (heap.descriptor(block).flags != 0) dirty.push_back({block, kAllCards});
  }
  if (!cards::protect(dirty.span(), [](BlockIndex) { return true; })) return kTrackingLost;
  event().end_phase("protect", false);
  if (end == top) state.step = Step::initial_mark;
  return nullptr;
}

const char* initial_mark() {
  const Pause pause(event(), "initial mark", runtime::RootScope::cycle_start);
  if (pause.failure() != nullptr) return pause.failure();
  if (hazards.guarded_heap) return "the program has made part of the heap unreadable";
  cards::clear(Reader::cycle);  // Nothing has been scanned yet.
  heap.is_marked_concurrently.store(true, std::memory_order_relaxed);
  runtime::set_reference_barrier(ReferenceBarrier::values);
  mark_roots(pause);
  event().end_phase("initial mark");
  state.step = Step::mark;
  return nullptr;
}

void mark(const Limit& limit) {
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
    whole_heap.sample.first_marked = std::max<Bytes>(estimate_marked_bytes(), 1);
    state.step = Step::harvest;
  }
  whole_heap.sample.marking += event().end_phase("concurrent mark", false);
}

const char* harvest() {
  if (!cards::harvest(1)) return kTrackingLost;
  cards::list(Reader::cycle, dirty);
  if (!cards::protect(dirty.span(), [](BlockIndex) { return true; })) return kTrackingLost;
  cards::await_device_writes();
  state.rewritten = 0;
  for (const Pages pages : dirty) state.rewritten += static_cast<Bytes>(std::popcount(pages.cards)) * kPageBytes;
  state.round = event().end_phase("preclean", false);
  state.step = Step::preclean;
  return nullptr;
}

void preclean(const Policy& policy, const Limit& limit) {
  constexpr unsigned kMostStalledRounds = 6;
  const bool complete = rescan(concurrent_job(limit));
  const Duration took = event().end_phase("preclean", false);
  state.round += took;
  // A remark overruns when the first trace has missed much, which is then traced here.
  if (state.overruns != 0) whole_heap.sample.marking += took;
  if (!complete) return;
  state.stalled_rounds = state.round < state.best_round / 4 * 3 ? 0 : state.stalled_rounds + 1;
  state.best_round = std::min(state.best_round, state.round);
  // Scattered writes: nearly every page is written again in each round.
  const bool saturated =
      state.stalled_rounds >= 1 && state.rewritten * 4 >= heap.range(heap.used(runtime::Half::scanned)).size();
  state.gave_in = policy.allows_long_pauses() && saturated && state.overruns == 0 &&
                  state.round > 2 * runtime::pause_goal() && state.round < 2 * kLongestUnaskedPause;
  // The remark has about as much to do as this round had, with all the workers and no protecting.
  state.step = state.gave_in || state.round <= remark_budget() * 2 / (state.stalled_rounds == 0 ? 3 : 1) ||
                       state.stalled_rounds >= kMostStalledRounds
                   ? Step::remark
                   : Step::harvest;
}

/// At the first remark that completes. False if it must go on after the pause.
bool trace_unreached(const Pause& pause, const Marker::Job& job) {
  if (std::exchange(state.past_remark, true)) return true;
  whole_heap.unreached.begin(pause, nullptr, Unreached::Queue::marked);
  return options.fault != runtime::Fault::second_remark && whole_heap.unreached.run(job);
}

const char* remark(Policy& policy) {
  const Pause pause(event(), remark_name(), runtime::RootScope::cycle_end);
  if (pause.failure() != nullptr) return pause.failure();
  if (!cards::harvest(pause_workers())) return kTrackingLost;
  cards::recall_unawaited_cards();
  mark_roots(pause);
  const Marker::Job job{.workers = pause_workers(), .limit = {platform::now() + remark_budget()}};
  if (!rescan(job)) {
    ++state.overruns;
    state.gave_in = false;
    state.step = Step::harvest;
  } else if (!trace_unreached(pause, job)) {
    runtime::drop_all_runs();  // Their slots are unmarked.
    heap.new_state = slot_state::kNew & ~slot_state::kWhite;
    runtime::set_reference_barrier(ReferenceBarrier::values_and_reads);
    state.step = Step::unreached;
  } else {
    end_marking();
    whole_heap.sample.growth = saturating_sub(ledger.used(), state.used_at_start);
    // As a pause would take.
    const unsigned speedup = std::max(pause_workers() / concurrent_workers(), 1U);
    whole_heap.sample.narrow = marker().was_narrow();
    if (!whole_heap.sample.narrow) whole_heap.sample.marking /= speedup;
    whole_heap.sample.for_dead = state.for_unreached / speedup;
    whole_heap.sample.faults = cards::take_fault_count();
    whole_heap.sample.waited = waited.exchange({});
    whole_heap.end_trace(pause, policy, false);
    if (state.overruns != 0) event().remark("%s ran out of time %u times", remark_name(), state.overruns);
  }
  event().end_phase(remark_name());
  return nullptr;
}

}  // namespace

void start(const char* cause) {
  regions::abandon();
  state = {.step = Step::protect, .used_at_start = ledger.used()};
  event() = Event(EventKind::cycle, plan().cycle_name, cause);
  whole_heap.sample = {};
  waited = Duration{};
}

Progress step(Policy& policy, const Limit& limit) {
  const char* failure = nullptr;
  state.behind =
      (is_outrun() || policy.delay(ledger.used(), 64_KiB) >= std::chrono::microseconds(100)) && !marker().was_narrow();
  event().begin_phase();
  switch (state.step) {
    case Step::idle:
      break;
    case Step::protect:
      failure = protect();
      break;
    case Step::initial_mark:
      if (runtime::embedder().refusal() == nullptr) failure = initial_mark();
      break;
    case Step::mark:
      mark(limit);
      break;
    case Step::harvest:
      failure = harvest();
      break;
    case Step::preclean:
      preclean(policy, limit);
      break;
    case Step::remark:
      if (runtime::embedder().refusal() == nullptr) failure = remark(policy);
      break;
    case Step::unreached:
      if (whole_heap.unreached.run(concurrent_job(limit))) state.step = Step::harvest;
      state.for_unreached += event().end_phase("destructors and orphans", false);
      break;
  }
  if (failure == nullptr) return is_marking() ? Progress::marking : Progress::marked;
  abandon(failure);
  return Progress::failed;
}

void abandon(const char* reason) {
  if (!is_marking()) return;
  end_marking();
  marker().reset();
  whole_heap.must_unmark = true;
  event().kind = EventKind::skipped;
  event().remark("abandoned: %s", reason);
  event().finish();
}

void note_wait(Duration length) { waited = Duration{waited} + length; }

bool is_marking() { return state.step != Step::idle; }
bool awaits_permission() {
  return (state.step == Step::initial_mark || state.step == Step::remark) && runtime::has_embedder();
}
bool allows_young() { return state.step <= Step::mark; }
bool is_precleaning() { return state.step == Step::harvest || state.step == Step::preclean; }
bool is_outrun() { return is_marking() && state.stalled_rounds + state.overruns >= 2; }

}  // namespace gleaner::collectors::cycle
