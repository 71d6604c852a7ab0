#include "collectors/control/background.hpp"

#include "collectors/control/collector_lock.hpp"
#include "collectors/control/fault_watch.hpp"
#include "collectors/control/protection_rests.hpp"
#include "collectors/control/scheduler.hpp"
#include "runtime/allocation/explicit_blocks.hpp"
#include "runtime/references/destructors.hpp"
#include "runtime/threads/service_thread.hpp"

namespace gleaner::collectors::background {
namespace {

using namespace std::chrono_literals;
using runtime::ledger;
using runtime::options;
using runtime::ServiceThread;
namespace block_pool = runtime::block_pool;

/// These call for threads as kSizeableHeap does.
constexpr Bytes kSizeableLive = 6_MiB;
constexpr Duration kSizeablePauses = 3ms;
/// After this long, the thread looks again at how many workers it should use.
constexpr Duration kSlice = 2ms;
/// A program is quiet if it allocates less than a trickle in a period.
constexpr Duration kQuietPeriod = 2s;
constexpr Bytes kTrickle = 1_MiB;

void serve(ServiceThread& self);

constinit ServiceThread thread("gleaner-collect", ServiceThread::Role::collector, serve);
/// The collector lock guards these two. The thread has no timer running, and it is bound to take that lock again.
constinit bool dormant = true, is_serving = false;
constinit FaultWatch fault_watch;

/// Collects a heap that has gone quiet, and again while that leaves garbage behind for destructors or the quarantine.
class IdleWatch {
 public:
  /// The caller holds the collector lock. Gives the time until the next call, if nothing else wakes the thread.
  Duration look() {
    const Instant now = platform::now();
    // A program that only leaks is quiet while its heap does not grow.
    const Bytes progress =
        runtime::has_collected_types() ? Bytes{ledger.allocated_bytes} : ledger.used() + ledger.reclaimed_bytes;
    if (progress >= seen_ + kTrickle) {
      seen_ = progress;
      since_ = now;
      rounds_left_ = 3;
    }
    seen_ = std::min(seen_, progress);
    if (std::exchange(collected_, false)) {
      release_spare_memory();
      if (scheduler.collections().last_whole_heap().doomed < kTrickle && !Scheduler::is_fragmented()) rounds_left_ = 0;
      since_ = now - kQuietPeriod / 2;
    } else if (rounds_left_ != 0 && now >= since_ + kQuietPeriod) {
      collected_ = block_pool::bytes_held() >= kSizeableHeap;
      rounds_left_ = collected_ ? rounds_left_ - 1 : 0;
      if (collected_ && !scheduler.on_idle()) {
        collected_ = false;
        ++rounds_left_;
        since_ = now;
      }
      return Duration::zero();
    }
    dormant = rounds_left_ == 0;
    if (!dormant) return since_ + kQuietPeriod - now;
    // The next burst of allocation must wake this thread.
    ledger.used_trigger = std::min<Bytes>(ledger.used_trigger, ledger.used() + 2 * kTrickle);
    return platform::kForever;
  }

 private:
  Bytes seen_ = 0;
  Instant since_;
  unsigned rounds_left_ = 0;
  bool collected_ = false;
};

void serve(ServiceThread& self) {
  IdleWatch watch;
  ProtectionRests rests;
  Duration sleep{};
  do {
    // Allocators that are about to wait for the marker gain nothing by it.
    if (ledger.used() + 8_MiB < ledger.pacing_trigger)
      block_pool::populate_ahead(runtime::has_collected_types() ? block_pool::kMostAhead : 1);
    block_pool::join_pages();
    for (unsigned spins = 0; collector_lock.is_wanted(); ++spins)
      spins < 1000 ? platform::spin_pause() : void(self.wait(200us));
    const platform::Locked guard(collector_lock);
    is_serving = true;
    const runtime::ProtectedReads reads;
    const bool more = scheduler.has_work() && scheduler.work({platform::now() + kSlice, &collector_lock.waiters()});
    const Duration rest = rests.before_step(platform::now(), scheduler.collections().changes_protection());
    sleep = more || block_pool::is_joining() ? rest : watch.look();
    if (more || !dormant) sleep = std::min(sleep, fault_watch.look());
    if (Cycle* cycle = scheduler.collections().cycle(); !more && cycle != nullptr && cycle->keep_watch())
      sleep = std::min(sleep, kSlice);
    // If the program stops lending time, what was kept for the next loan is this thread's to do.
    if (const Duration left = scheduler.gate().wait_for_loan(); left != Duration{}) sleep = std::min(sleep, left);
  } while (self.wait(sleep));
  const platform::Locked guard(collector_lock);  // Its release sends any wake that was held for this thread's sweep.
  is_serving = false;
}

}  // namespace

void start_threads_if_needed() {
  const bool testing = options.collect_every != 0 && (options.verify || runtime::has_collected_types());
  // The dead are traced in pauses, so even a small heap may have work for several threads.
  const bool busy = runtime::has_destructible_types() && Duration(ledger.total_pause) >= kSizeablePauses;
  if (testing || busy || ledger.live_bytes >= kSizeableLive || ledger.used() >= kSizeableHeap || hazards.large_roots) {
    start_workers();
    thread.start();
  }
  runtime::start_destructor_threads(ledger.used() >= 2 * kFirstCheckpoint || options.collect_every != 0);
}

bool is_running() { return thread.running(); }
void wake() { thread.wake(); }
bool take_dormant() { return std::exchange(dormant, false); }

// The child of a fork has unclaimed blocks even if the sweep had ended, or had gone on to swapping.
bool has_blocks_to_sweep() {
  const HeapCollections& collections = scheduler.collections();
  return runtime::is_sweeping() && collections.is_sweeping() && collections.next() == Cycle::Next::runs_beside &&
         is_serving && is_running();
}

void release_spare_memory() {
  block_pool::set_joining(false);
  runtime::release_empty_pages();
  while (block_pool::trim(0, 16_MiB)) {
  }
}

}  // namespace gleaner::collectors::background
