#include "collectors/collections/whole_heap.hpp"

#include "collectors/phases/cards.hpp"
#include "collectors/phases/line.hpp"
#include "collectors/phases/swapper.hpp"
#include "collectors/phases/verifier.hpp"
#include "runtime/allocation/thread_heap.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/references/destructors.hpp"

namespace gleaner::collectors {

using runtime::ledger;

Event& WholeHeap::begin(EventKind kind, const char* name, const char* cause) {
  sample = {};
  waited = Duration{};
  allocated_at_start = ledger.allocated_bytes;
  return event = Event(kind, name, cause);
}

void WholeHeap::end_trace(const Pause& pause, bool exact) {
  GLEANER_CHECK(runtime::is_in_pause(), "the world is stopped");
  runtime::embedder().after_trace(marker, pause_workers());
  if (runtime::options.verify) verify_trace(pause, Trace::whole, exact);
  sample.threads = count_allocating(std::max(runtime::drop_all_runs(), sample.threads));
  runtime::drop_all_caches();
  runtime::begin_sweep();
  sweeping = true;
  is_swept = false;
  sample.growth = event.kind == EventKind::cycle ? saturating_sub(ledger.used(), event.before) : 0;
  sample.allocated = saturating_sub(ledger.allocated_bytes, allocated_at_start);
  sample.length = platform::now() - event.start;
  sample.waited = waited.exchange({});
  sample.root_bytes = pause.root_bytes();
  if (policy.try_generations() && cards::start_tracking() != nullptr) policy.lack_tracking();
  if (policy.generational()) runtime::protect_roots_after_trace();
  cards::clear(cards::Reader::young);  // Nothing is young now.
}

void WholeHeap::protect_for_young() {
  if (!policy.generational() || !cards::is_tracking()) return;
  if (!cards::protect(heap.used(runtime::Half::scanned))) policy.give_up_generations();
  cards::clear(cards::Reader::young);
}

bool WholeHeap::sweep(const Limit& limit) {
  if (!is_swapping()) {
    event.begin_phase();
    while (runtime::sweep_some(64) && !limit.reached()) {
    }
    event.end_phase(event.kind == EventKind::cycle ? "concurrent sweep" : "lazy sweep", false);
    is_swept = !runtime::is_sweeping();
    // Swapping takes pauses, so the caller must get the chance to put it off.
    if (!is_swept || is_swapping()) return false;
  }
  if (!swapper::work(event, limit)) return false;

  sweeping = false;
  marker.reset();
  const runtime::SweepTotals totals = runtime::finish_sweep();
  runtime::on_sweep_end(Trace::whole, totals.doomed);
  sample.live = totals.live;
  sample.before = event.before;
  sample.doomed = totals.doomed;
  sample.freed = totals.freed;
  sample.traces_dead = runtime::has_destructible_types();
  ledger.live_bytes = swapper::amend(sample);
  sample.pause = event.total_pause;
  // Where much of the garbage has destructors, their thread keeps a processor busy too.
  const unsigned busy = std::min(sample.threads + (totals.doomed > totals.freed / 4 ? 1 : 0), processors());
  sample.crowding = static_cast<double>(saturating_sub(busy + concurrent_workers(), processors())) / busy;
  const Instant now = platform::now();
  sample.running = now - std::exchange(last_end, now);
  policy.after_whole(sample);
  // With no pages to protect, this choice need not be made in a pause, and can use what the sweep has shown.
  if (!cards::is_tracking() && policy.try_generations()) policy.lack_tracking();
  if (event.kind == EventKind::cycle) ledger.concurrent_cycles += 1;
  event.eden = policy.generational() ? policy.eden() : 0;
  if (event.kind == EventKind::cycle)
    event.remark("%zu page faults, allocators waited %s ms", sample.faults, Decimal(sample.waited).text);
  event.finish();
  return true;
}

}  // namespace gleaner::collectors
