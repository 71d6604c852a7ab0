// The threads that collect: an allocator at its checkpoint, and the background thread. They take turns under the
// collector lock, which the background thread gives up whenever another asks for it.

#include "collectors/control/driver.hpp"

#include "collectors/collections/cycle.hpp"
#include "collectors/control/schedule.hpp"
#include "inspect/log.hpp"
#include "inspect/occasions.hpp"
#include "runtime/allocation/explicit_blocks.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/base/stall.hpp"
#include "runtime/heap/quarantine.hpp"
#include "runtime/heap/swap_space.hpp"
#include "runtime/references/destructors.hpp"
#include "runtime/references/references.hpp"
#include "runtime/threads/program_signals.hpp"
#include "runtime/threads/service_thread.hpp"

namespace gleaner::collectors {
namespace {

using namespace std::chrono_literals;
using runtime::ledger;
using runtime::options;
using runtime::ServiceThread;
using Reason = runtime::Embedder::Reason;
namespace block_pool = runtime::block_pool;

/// A program below these stays a program of its own threads only.
constexpr Bytes kSizeableLive = 6_MiB, kSizeableHeap = 18_MiB;
constexpr Duration kSizeablePauses = 3ms;
/// The first checkpoint, at which the policy is made. A program that stays under it pays nothing for that.
constexpr Bytes kFirstCheckpoint = 1_MiB;
/// The background thread looks again at how many workers it should use.
constexpr Duration kSlice = 2ms;
constexpr Duration kQuietPeriod = 2s;
/// Less allocation than this in a period is quiet.
constexpr Bytes kTrickle = 1_MiB;
/// How long a destructor may take before it is assumed to be waiting for the caller.
constexpr Duration kDestructorPatience = 1s;

void serve(ServiceThread& self);

constinit platform::Lock lock;
/// Program threads that want the lock.
constinit std::atomic<unsigned> waiters{0};
constinit ServiceThread background("gleaner-collect", ServiceThread::Role::collector, serve);

/// Room for the NoStop that lasts from one fork handler to the next.
constinit std::array<std::byte, sizeof(runtime::NoStop)> forking{};
/// The background thread has no timer running. Under the lock.
constinit bool dormant = true;

void take_lock() {
  ++waiters;
  lock.lock();
  --waiters;
}

void start_threads() {
  const bool testing = options.collect_every != 0 && (options.verify || runtime::has_collected_types());
  // The dead are traced in pauses, so even a small heap may have work for several threads.
  const bool busy = runtime::has_destructible_types() && Duration(ledger.total_pause) >= kSizeablePauses;
  if (testing || busy || ledger.live_bytes >= kSizeableLive || ledger.used() >= kSizeableHeap || hazards.large_roots) {
    start_workers();
    background.start();
  }
  runtime::start_destructor_threads(ledger.used() >= 2 * kFirstCheckpoint || options.collect_every != 0);
}

void release_spare_memory() {
  block_pool::set_joining(false);
  runtime::release_empty_pages();
  while (block_pool::trim(0, 16_MiB)) {
  }
}

/// Collects a heap that has gone quiet, and again while that leaves garbage behind for destructors or the quarantine.
class IdleWatch {
 public:
  /// Under the lock. Gives the time until the next call, if nothing else wakes the thread.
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
      if (whole_heap.sample.doomed < kTrickle && !schedule::is_fragmented()) rounds_left_ = 0;
      since_ = now - kQuietPeriod / 2;
    } else if (rounds_left_ != 0 && now >= since_ + kQuietPeriod) {
      collected_ = block_pool::bytes_held() >= kSizeableHeap;
      rounds_left_ = collected_ ? rounds_left_ - 1 : 0;
      if (collected_) schedule::on_idle();
      return Duration::zero();
    }
    dormant = rounds_left_ == 0;
    if (!dormant) return since_ + kQuietPeriod - now;
    // So that the next burst of allocation wakes this thread.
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
  Duration sleep{};
  do {
    // Allocators that are about to wait for the marker gain nothing by it.
    if (ledger.used() + 8_MiB < ledger.pacing_trigger)
      block_pool::populate_ahead(runtime::has_collected_types() ? block_pool::kMostAhead : 1);
    block_pool::join_pages();
    for (unsigned spins = 0; waiters != 0; ++spins) spins < 1000 ? platform::spin_pause() : void(self.wait(200us));
    const platform::Locked guard(lock);
    const runtime::ProtectedReads reads;
    const bool more = schedule::has_work() && schedule::work({platform::now() + kSlice, &waiters});
    sleep = more || block_pool::is_joining() ? Duration::zero() : watch.look();
  } while (self.wait(sleep));
}

/// A whole-heap collection and the destructors that it finds. Says whether another would free much more.
bool collect_and_destroy(const FullRequest& request) {
  bool more = false;
  start_threads();
  runtime::embedder().with_permission(Reason::requested, [&] {
    with_collector_lock([&] {
      more = schedule::collect_now(request) && (runtime::take_actions_waiting() || whole_heap.sample.doomed >= 256_KiB);
    });
  });
  runtime::start_destructor_threads(false);
  runtime::wait_for_destructors(kDestructorPatience);
  return more && runtime::destructor_queue::pending() == 0;
}

}  // namespace

void with_collector_lock(FunctionRef<void()> body) {
  runtime::run_as_collector([&] {
    take_lock();
    schedule::configure();
    body();
    const bool wanted = std::exchange(dormant, false) || schedule::has_work();
    lock.unlock();
    if (wanted) background.wake();
  });
}

void collect_everything() {
  // The quarantine counts collections, which one call must not use up.
  if (collect_and_destroy({"collect()", true}) && options.leaks == runtime::LeakPolicy::keep)
    collect_and_destroy({"collect()", true});
  give_back_spare_memory();
}

bool collect_once(const char* cause) {
  const std::uint64_t before = ledger.full_collections;
  collect_and_destroy({cause});
  return ledger.full_collections != before;
}

bool help_cycle() {
  if (ledger.pacing_trigger == runtime::kUnlimited) return false;  // Only a cycle sets it.
  bool more = false;
  runtime::embedder().with_permission(Reason::heap_grew, [&] {
    with_collector_lock([&] {
      if (cycle::is_marking()) schedule::work({platform::now() + kSlice / 8});
      more = cycle::is_marking();
    });
  });
  return more;
}

bool give_back_spare_memory() {
  const Bytes before = block_pool::bytes_held();
  {
    const runtime::NoStop no_stop;
    runtime::flush_caches(runtime::own_heap());
  }
  with_collector_lock([] { release_spare_memory(); });
  return block_pool::bytes_held() < before;
}

void forbid_concurrent_marking() {
  if (runtime::heap_has_guard_pages) return;
  with_collector_lock([] {
    schedule::come_to_rest("the program is making part of the heap unreadable");
    runtime::heap_has_guard_pages = hazards.guarded_heap = true;
  });
}

void with_quiet_heap(FunctionRef<void()> body) {
  with_collector_lock([&] {
    while (cycle::is_marking() && schedule::has_work()) schedule::work({});
    schedule::come_to_rest("the heap is being inspected");
    body();
  });
}

void lock_for_fork() {
  new (forking.data()) runtime::NoStop;  // First, so that no handler finds this thread holding the lock.
  runtime::run_as_collector([] { take_lock(); });
}

void unlock_after_fork(bool in_child) {
  if (in_child) waiters = 0;
  lock.unlock();
  std::destroy_at(reinterpret_cast<runtime::NoStop*>(forking.data()));
}

}  // namespace gleaner::collectors

namespace gleaner::runtime::collector {

using namespace collectors;

void start() {
  start_log();
  prepare_outputs();
  if (options.max_heap != 0) {
    ledger.malloc_limit = options.max_heap;
    ledger.collected_limit = options.max_heap;
  }
  if (options.leaks == LeakPolicy::reclaim || options.leaks == LeakPolicy::swap) scrub_wholly = false;
  if (options.leaks == LeakPolicy::swap) swap_space::configure();
  if (options.collect_every != 0) ledger.allocated_trigger = options.collect_every;
  ledger.used_trigger = kFirstCheckpoint;
}

void on_first_type() {
  scrub_wholly = true;
  // Until the policy is made, the trigger is the first checkpoint. Either this sees it made, or it sees the type.
  if (!schedule::is_configured()) return;
  ledger.look_again = true;
  own_heap().end_credit();
}

void on_fresh_memory() {
  if (background.running()) return background.wake();
  // A program that only leaks has no pause goal.
  if (!has_collected_types()) block_pool::populate_ahead(1);
}

static void pace_and_collect(Bytes upcoming) {
  if (ledger.used() + upcoming >= ledger.pacing_trigger) {
    if (!background.running()) start_threads();  // A child that was forked during a cycle has nobody to wait for.
    const Duration delay = schedule::delay(std::max(upcoming, 64_KiB));
    // Shorter sleeps last as long as this one anyway.
    if (delay >= 20us) {
      const Instant start = platform::now();
      run_as_collector([&] {
        const Stall stall;
        platform::futex_wait(platform::Futex{0}, 0, delay);
      });
      cycle::note_wait(platform::now() - start);
    }
  }
  if (!ledger.is_due(upcoming)) return;
  const bool had_threads = background.running();
  if (has_collected_types() || options.leaks != LeakPolicy::keep) start_threads();
  // That took as long as a pause, which can wait for the next checkpoint.
  if (background.running() != had_threads && upcoming < 64_KiB && options.collect_every == 0 && ledger.pauses != 0)
    return;
  run_as_collector([&] {
    const Stall stall;
    with_collector_lock([&] {
      if (ledger.is_due(upcoming)) schedule::on_growth(upcoming, background.running());
      // However far off the first collection is, the threads start once the heap is sizeable.
      if (!background.running() && ledger.used() + upcoming < kSizeableHeap && runtime::has_collected_types())
        ledger.used_trigger = std::min<Bytes>(ledger.used_trigger, kSizeableHeap + kTrickle);
    });
  });
  start_destructor_threads(false);
}

void checkpoint(Bytes upcoming) {
  if (!ServiceThread::is_starting_one())
    embedder().with_permission(Reason::heap_grew, [&] { pace_and_collect(upcoming); });
}

bool recover(Bytes wanted, unsigned failures) {
  // Each round may free what the one before it destroyed or held in quarantine. The last two clear soft references.
  const unsigned rounds = 4 + (options.leaks == LeakPolicy::reclaim ? options.quarantine : 0);
  const Bytes most = std::min<Bytes>(options.max_heap != 0 ? options.max_heap : kUnlimited, heap.size / 2);
  if (ServiceThread::is_starting_one()) return false;
  if (failures > rounds || wanted > most) {
    dump_on_oom(wanted > most);
    return false;
  }
  const Undisturbed undisturbed;
  const Stall stall;
  collect_and_destroy({"allocation failure", true, failures > rounds - 2});
  return true;
}

}  // namespace gleaner::runtime::collector
