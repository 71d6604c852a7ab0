// What an allocator does for the collector: the functions of runtime/base/collector.hpp.

#include "collectors/control/background.hpp"
#include "collectors/control/driver.hpp"
#include "collectors/control/scheduler.hpp"
#include "collectors/observers.hpp"
#include "platform/x86_64/float_mode.hpp"
#include "runtime/allocation/explicit_blocks.hpp"
#include "runtime/base/collector.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/heap/swap_space.hpp"
#include "runtime/references/destructors.hpp"
#include "runtime/threads/program_signals.hpp"
#include "runtime/threads/service_thread.hpp"

namespace gleaner::runtime::collector {

using namespace collectors;
using namespace std::chrono_literals;
using Reason = Embedder::Reason;

void start() {
  observers::on_start();
  if (options.max_heap != 0) {
    ledger.malloc_limit = options.max_heap;
    ledger.collected_limit = options.max_heap;
  }
  if (options.leaks == LeakPolicy::reclaim || options.leaks == LeakPolicy::swap) scrub_wholly = false;
  if (options.leaks == LeakPolicy::swap) swap_space::configure();
  if (options.collect_every != 0) ledger.allocated_trigger = options.collect_every;
  ledger.used_trigger = background::kFirstCheckpoint;
}

void on_first_type() {
  scrub_wholly = true;
  // Until the policy is made, the trigger is the first checkpoint. Either this sees it made, or it sees the type.
  if (!scheduler.is_configured()) return;
  ledger.look_again = true;
  own_heap().end_credit();
}

void on_fresh_memory() {
  if (background::is_running()) return background::wake();
  // A program that only leaks has no pause goal.
  if (!has_collected_types()) block_pool::populate_ahead(1);
}

static void pace_and_collect(Bytes upcoming) {
  if (ledger.weight() + upcoming >= ledger.pacing_trigger) {
    if (!background::is_running())
      background::start_threads_if_needed();  // A child that was forked during a cycle has nobody to wait for.
    const Duration delay = scheduler.delay(std::max(upcoming, 64_KiB), scheduler.waiting_threads() + 1);
    // Shorter sleeps last as long as this one anyway.
    if (delay >= 20us) {
      run_as_collector([&] {
        const Stall stall;
        scheduler.wait_for_marker(delay);
      });
    }
  }
  if (!ledger.is_due(upcoming)) return;
  const bool had_threads = background::is_running();
  if (has_collected_types() || options.leaks != LeakPolicy::keep) background::start_threads_if_needed();
  // That took as long as a pause, which can wait for the next checkpoint.
  if (background::is_running() != had_threads && upcoming < 64_KiB && options.collect_every == 0 && ledger.pauses != 0)
    return;
  run_as_collector([&] {
    const Stall stall;
    with_collector_lock([&] {
      if (ledger.is_due(upcoming)) scheduler.on_growth(upcoming, background::is_running());
      // However far off the first collection is, the threads start once the heap is sizeable.
      if (!background::is_running() && ledger.used() + upcoming < background::kSizeableHeap &&
          runtime::has_collected_types())
        ledger.used_trigger =
            std::min<Bytes>(ledger.used_trigger, background::kSizeableHeap + 1_MiB + ledger.extra_weight);
    });
  });
  start_destructor_threads(false);
}

void checkpoint(Bytes upcoming) {
  const platform::DefaultFloatMode float_mode;
  if (!ServiceThread::is_starting_one())
    embedder().with_permission(Reason::heap_grew, [&] { pace_and_collect(upcoming); });
}

bool recover(Bytes wanted, unsigned failures) {
  // Each round may free what the one before it destroyed or held in quarantine. The last two clear soft references.
  const unsigned rounds = 4 + (options.leaks == LeakPolicy::reclaim ? options.quarantine : 0);
  const Bytes most = std::min<Bytes>(options.max_heap != 0 ? options.max_heap : kUnlimited, heap.size / 2);
  if (ServiceThread::is_starting_one()) return false;
  if (failures > rounds || wanted > most) {
    observers::on_out_of_memory(wanted > most);
    return false;
  }
  const Undisturbed undisturbed;
  const Stall stall;
  collect_and_destroy({"allocation failure", true, failures > rounds - 2});
  return true;
}

}  // namespace gleaner::runtime::collector
