#include "collectors/control/driver.hpp"

#include "collectors/control/background.hpp"
#include "collectors/control/collector_lock.hpp"
#include "collectors/control/scheduler.hpp"
#include "runtime/allocation/explicit_blocks.hpp"
#include "runtime/base/collector.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/base/stall.hpp"
#include "runtime/heap/quarantine.hpp"
#include "runtime/references/destructors.hpp"
#include "runtime/references/references.hpp"
#include "runtime/threads/program_signals.hpp"
#include "runtime/threads/service_thread.hpp"

namespace gleaner::collectors {
namespace {

using namespace std::chrono_literals;
using runtime::ledger;
using runtime::options;
using Reason = runtime::Embedder::Reason;
namespace block_pool = runtime::block_pool;

/// How long a destructor may take before it is assumed to be waiting for the caller.
constexpr Duration kDestructorPatience = 1s;

/// Room for the NoStop that lasts from one fork handler to the next.
constinit std::array<std::byte, sizeof(runtime::NoStop)> forking{};
/// The number of `no_pause` guards that this thread has made and not destroyed.
[[gnu::tls_model("initial-exec")]] constinit thread_local int own_guards = 0;

/// Does what an allocator would have done but for a `no_pause`, whatever the triggers say.
void take_postponed_pause() {
  runtime::embedder().with_permission(Reason::heap_grew, [] {
    runtime::run_as_collector([] {
      const runtime::Stall stall;
      with_collector_lock([] {
        // One checkpoint may only find that young collections are impossible, and the next only prepare a cycle.
        constexpr unsigned kMostCheckpoints = 3;
        const std::uint64_t before = ledger.pauses;
        for (unsigned taken = 0; taken < kMostCheckpoints && ledger.pauses == before; ++taken)
          scheduler.on_growth(0, background::is_running());
      });
    });
  });
  runtime::start_destructor_threads(false);
}

}  // namespace

bool collect_and_destroy(const FullRequest& request) {
  bool more = false;
  background::start_threads_if_needed();
  runtime::embedder().with_permission(Reason::requested, [&] {
    with_collector_lock([&] {
      more = scheduler.collect_now(request) &&
             (runtime::take_actions_waiting() || scheduler.collections().last_whole_heap().doomed >= 256_KiB);
    });
  });
  runtime::start_destructor_threads(false);
  runtime::wait_for_destructors(kDestructorPatience);
  return more && runtime::destructor_queue::pending() == 0;
}

void with_collector_lock(FunctionRef<void()> body) {
  runtime::run_as_collector([&] {
    collector_lock.lock_urgently();
    scheduler.configure();
    body();
    const bool wanted = background::take_dormant() || scheduler.has_work();
    collector_lock.unlock();
    if (wanted) background::wake();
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
      if (scheduler.collections().cycle() != nullptr) scheduler.work({platform::now() + 250us});
      more = scheduler.collections().cycle() != nullptr;
    });
  });
  return more;
}

void begin_no_pause() {
  ++own_guards;
  if (scheduler.gate().hold()) return;
  runtime::run_as_collector([] {
    const runtime::Stall stall;
    with_collector_lock([] {});
  });
}

void end_no_pause() {
  --own_guards;
  // The pause is taken here, or a program that is nearly always in a guard would never be collected.
  if (scheduler.gate().release()) take_postponed_pause();
}

bool collect_for(Duration length) {
  bool is_done = true;
  runtime::ensure_started();
  background::start_threads_if_needed();
  runtime::embedder().with_permission(Reason::requested, [&] {
    with_collector_lock([&] { is_done = scheduler.on_loan(std::min<Duration>(length, 24h)); });
  });
  runtime::start_destructor_threads(false);
  return is_done;
}

void add_external_bytes(std::ptrdiff_t change) {
  runtime::ensure_started();
  scheduler.collections().add_external_bytes(change);
  if (change > 0 && ledger.is_due(0) && runtime::gate.depth == 0) runtime::collector::checkpoint(0);
}

void change_options(FunctionRef<void()> change) {
  runtime::ensure_started();
  with_quiet_heap([&] {
    change();
    scheduler.configure(true);
  });
}

bool give_back_spare_memory() {
  const Bytes before = block_pool::bytes_held();
  {
    const runtime::NoStop no_stop;
    runtime::flush_caches(runtime::own_heap());
  }
  with_collector_lock([] { background::release_spare_memory(); });
  return block_pool::bytes_held() < before;
}

void forbid_concurrent_marking() {
  if (runtime::heap_has_guard_pages) return;
  with_collector_lock([] {
    scheduler.come_to_rest("the program is making part of the heap unreadable");
    runtime::heap_has_guard_pages = hazards.guarded_heap = true;
  });
}

void with_quiet_heap(FunctionRef<void()> body) {
  with_collector_lock([&] {
    while (scheduler.collections().cycle() != nullptr && scheduler.has_work()) scheduler.work({});
    scheduler.come_to_rest("the heap is being inspected");
    body();
  });
}

void lock_for_fork() {
  new (forking.data()) runtime::NoStop;  // First, so that no handler finds this thread holding the lock.
  runtime::run_as_collector([] { collector_lock.lock_urgently(); });
}

void unlock_after_fork(bool in_child) {
  if (in_child) {
    collector_lock.forget_waiters();
    scheduler.gate().forget_other_threads(std::max(own_guards, 0));
    scheduler.on_fork_in_child();
  }
  collector_lock.unlock();
  std::destroy_at(reinterpret_cast<runtime::NoStop*>(forking.data()));
}

}  // namespace gleaner::collectors
