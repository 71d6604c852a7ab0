#include "runtime/references/destructors.hpp"

#include <cstdlib>
#include <optional>

#include "platform/x86_64/stale_words.hpp"
#include "runtime/base/beacon.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/no_stop.hpp"
#include "runtime/base/options.hpp"
#include "runtime/heap/sweep.hpp"
#include "runtime/heap/types.hpp"
#include "runtime/references/deferred_frees.hpp"
#include "runtime/references/destructor_pacing.hpp"
#include "runtime/references/early_release.hpp"
#include "runtime/threads/service_thread.hpp"

namespace gleaner::runtime {
namespace {

using namespace std::chrono_literals;
namespace queue = destructor_queue;

void serve(ServiceThread& self);

/// The threads that run destructors, and the protocol by which they are stopped.
class DestructorThreads {
 public:
  /// The first `destructor_threads` of them. That option may change at any time.
  std::span<ServiceThread> wanted() { return std::span(all_).first(options.destructor_threads); }
  [[nodiscard]] bool any_running() const { return all_[0].running(); }
  [[nodiscard]] bool includes_caller() const { return std::ranges::any_of(all_, &ServiceThread::is_current); }
  void wake() {
    for (ServiceThread& thread : wanted()) thread.wake();
  }

  [[nodiscard]] bool is_stopped() const { return stops_ != 0; }
  /// Whether `thread` may start another destructor. It asks between begin_work() and end_work().
  bool may_work(const ServiceThread& thread) { return !is_stopped() && &thread <= &wanted().back(); }
  void begin_work() { ++busy_; }
  void end_work() {
    --busy_;
    if (is_stopped()) platform::futex_wake(busy_);
  }

  enum Stop : std::uint8_t { kAsked = 1, kExiting = 2 };
  /// Says whether they were stopped for this reason already.
  bool stop(Stop reason) { return (stops_.fetch_or(reason) & reason) != 0; }
  void resume(Stop reason) { stops_ &= ~unsigned{reason}; }
  /// After stop(), waits until no destructor is running on them, other than the caller's own.
  bool wait_until_idle(Duration patience) {
    const Instant deadline = platform::now() + patience;
    const std::uint32_t own = includes_caller() ? 1 : 0;
    for (std::uint32_t busy = 0; (busy = busy_) > own; platform::futex_wait(busy_, busy, 1ms)) {
      if (platform::now() >= deadline) return false;
    }
    return true;
  }
  void forget_others_after_fork() { busy_ = includes_caller() ? 1 : 0; }

  /// These two are sequentially consistent, so either whoever queues work sees that wakes are free, or whoever frees
  /// them sees that one is owed. The second is written under the collector lock.
  std::atomic<bool> wake_is_owed{false}, wakes_are_held{false};
  /// A sweep has ended in this hold of the collector lock, which guards this. The next sweep must not hold its wake.
  bool sweep_has_ended = false;
  /// The program has an object with a destructor, or an action.
  Relaxed<bool> expected;
  /// The count of finished destructors at which a waiter last gave up.
  Relaxed<std::uint64_t> stuck_at = ~std::uint64_t{0};

 private:
  // These two are sequentially consistent, so either whoever stops the threads sees one busy, or that thread sees the
  // stop before it starts a destructor.
  std::atomic<unsigned> stops_{0};
  platform::Futex busy_{0};
  std::array<ServiceThread, kMostDestructorThreads> all_ =
      ServiceThread::array_of<kMostDestructorThreads>("gleaner-destroy", ServiceThread::Role::program, serve);
};
constinit DestructorThreads threads;

/// Who runs destructors, and so when it must leave off.
struct Runner {
  /// It is null for a thread of the program.
  const ServiceThread* thread = nullptr;
  std::optional<Instant> deadline{};

  [[nodiscard]] bool may_go_on() const {
    return thread != nullptr ? threads.may_work(*thread) : !deadline || platform::now() < *deadline;
  }
};

/// The object is in the caller's batch, so no other thread takes its trailer. The load acquires what the constructor
/// wrote.
bool destroy(const Type& type, Address object, Bytes size) {
  const auto* trailer = (object + size - sizeof(detail::trailer)).as<detail::trailer>();
  const detail::trailer armed = __atomic_load_n(trailer, __ATOMIC_ACQUIRE);
  if (armed != 0) type.destroy(object.as(), armed);
  return armed != 0;
}

bool run_action(Address entry) {
  auto* action = entry.as<detail::action>();
  // The child of a fork takes over the batch of a thread that may have been anywhere in this function.
  const auto run = __atomic_exchange_n(&action->run, nullptr, __ATOMIC_RELAXED);
  if (run != nullptr) run(action);
  if (!heap.find(entry).is_spent()) free_action(entry);
  return run != nullptr;
}

/// With several threads, a short queue is shared out one object at a time, since its destructors may be slow.
unsigned batch_size() {
  if (options.destructor_threads == 1) return 64;
  return static_cast<unsigned>(std::clamp<std::uint64_t>(queue::pending() / 64 / options.destructor_threads, 1, 64));
}

/// Runs the batch's destructors, and gives the number that ran. It leaves the last of them uncounted. It is not
/// inlined, so that the frame that held the objects is dead when it returns.
[[gnu::noinline]] std::size_t destroy_all(queue::Batch& batch, const Runner& runner) {
  const Slot first = heap.find(batch.first);
  const Type& type = type_of(first);
  const DeferredFrees deferred;
  std::size_t total = 0;
  unsigned ran = 0;
  const auto add_to_totals = [&] {
    if (!type.is_explicit()) ledger.destructors_run += ran;
    total += std::exchange(ran, 0);
  };
  for (std::uint64_t rest = batch.bits.load(std::memory_order_relaxed); rest != 0 && runner.may_go_on();) {
    const Address object = first.address + static_cast<Bytes>(std::countr_zero(rest)) * first.size;
    __builtin_prefetch((object + 16 * first.size).as());
    batch.begun = object;
    std::atomic_signal_fence(std::memory_order_seq_cst);  // A fork must not see the destructor's effects without that.
    ran += (type.is_explicit() ? run_action(object) : destroy(type, object, first.size)) ? 1 : 0;
    // Release: a collector that no longer finds the object here finds what its destructor stored elsewhere.
    batch.bits.store(rest &= rest - 1, std::memory_order_release);
    ++batch.uncounted;
    if (rest == 0 || queue::waiters.load(std::memory_order_relaxed) == 0) continue;
    add_to_totals();
    queue::count_finished(std::exchange(batch.uncounted, 0));
  }
  add_to_totals();
  return total;
}

/// Adds the number that ran to `total`, and gives false if the queue was empty.
bool run_batch(const Runner& runner, std::size_t& total) {
  queue::Batch* batch = [] {
    const NoStop no_stop;
    return queue::take(batch_size());
  }();
  if (batch == nullptr) return false;
  total += destroy_all(*batch, runner);
  // The count lets collect() return, and this thread may then not run again for several collections. An address that
  // it still held would keep the object in that slot alive, or the next object to lie there.
  platform::wipe_stale_words();
  queue::count_finished(std::exchange(batch->uncounted, 0));
  const NoStop no_stop;
  const bool is_unfinished = batch->bits.load(std::memory_order_relaxed) != 0;
  queue::put_back(*batch);
  if (is_unfinished) threads.wake();  // They may have found the queue empty meanwhile.
  return true;
}

/// Runs destructors until none is left, and frees what they have freed.
std::size_t run_all(const Runner& runner) {
  std::size_t total = 0;
  for (unsigned round = 1; runner.may_go_on() && (run_batch(runner, total) || early_release::release_some()); ++round) {
    if (round % 64 == 0) publish_counters();
  }
  publish_counters();
  return total;
}

/// Destructors leave pointers below the stack pointer, where the frames of the wait would keep them as live words.
[[gnu::noinline]] void scrub_dead_frames() {
  std::array<char, 8_KiB> frames;
  explicit_bzero(frames.data(), frames.size());
}

void serve(ServiceThread& self) {
  do {
    threads.begin_work();
    run_all({&self});
    threads.end_work();
    scrub_dead_frames();
  } while (self.wait());
}

/// The end of a pause is followed by a release of the collector lock.
void note_new_work() {
  if (!threads.wake_is_owed) threads.wake_is_owed = true;
  if (!holds_collector_lock() && !is_in_pause() && !threads.wakes_are_held) wake_destructor_threads_if_owed();
}

}  // namespace

void queue_destructors(Trace generation, std::span<const SlotSet> objects) {
  if (objects.empty()) return;
  queue::push(generation, objects);
  note_new_work();
}

void queue_action(detail::action* action) {
  const SlotSet entry{Address::of(action), 1};
  queue_destructors(Trace::whole, {&entry, 1});  // The action is uncollectable, so no young trace needs it.
}

void on_sweep_end(Trace trace, Bytes doomed) {
  threads.sweep_has_ended = true;
  if (!has_finalizable_types()) return;
  destructor_pacing::begin_period(doomed);
  early_release::allow(trace);
  if (doomed != 0) note_new_work();
}

bool hold_destructor_wakes(bool held) {
  if (threads.sweep_has_ended) threads.sweep_has_ended = held = false;
  if (threads.wakes_are_held != held) threads.wakes_are_held = held;
  return held;
}

void wake_destructor_threads_if_owed() {
  if (threads.wake_is_owed && threads.wake_is_owed.exchange(false)) threads.wake();
}

bool destroy_once(const Slot& slot) {
  const Type& type = type_of(slot);
  if (type.destroy == nullptr) return true;
  std::optional<detail::trailer> armed;
  {
    const NoStop no_stop;
    sweep_if_needed(slot.block);  // The sweep may be about to queue it.
    armed = slot.is_spent() ? queue::withdraw(slot) : __atomic_exchange_n(&slot.trailer(), 0, __ATOMIC_ACQ_REL);
  }
  if (armed.value_or(0) != 0) type.destroy(slot.address.as(), *armed);
  return armed.has_value();
}

std::size_t run_pending_destructors() { return run_all({}); }
std::size_t run_pending_destructors(Duration length) { return run_all({nullptr, platform::now() + length}); }

void expect_destructors() {
  // This is a last resort, for an exit that passes by the other hooks. It must not be reached from malloc, which atexit
  // calls under its lock.
  if (!threads.expected && !threads.expected.exchange(true)) std::atexit(stop_destructors);
}

void start_destructor_threads(bool ahead) {
  if (are_destructors_manual() || (!(ahead && threads.expected) && queue::pending() == 0)) return;
  for (ServiceThread& thread : threads.wanted()) thread.start();
}

bool may_wait_for_destructors() { return threads.any_running() && !DeferredFrees::active() && !threads.is_stopped(); }

void wait_for_destructors(Duration patience) {
  if (!may_wait_for_destructors()) return;
  const std::uint64_t target = queue::queued();
  std::uint64_t seen = queue::finished();
  if (seen < target) threads.wake();  // The sweep that queued them may not have ended.
  if (threads.stuck_at == seen) patience /= 10;
  for (Instant deadline = platform::now() + patience; seen < target;) {
    queue::wait_until(target, platform::now() + patience / 10);
    if (const std::uint64_t done = queue::finished(); std::exchange(seen, done) != done) {
      deadline = platform::now() + patience;
    } else if (platform::now() >= deadline) {
      threads.stuck_at = seen;
      return;
    }
  }
  while (early_release::release_some()) {
  }
}

bool are_destructors_manual() { return options.destructors == DestructorPolicy::manual || threads.is_stopped(); }

bool make_destructors_manual(Duration patience) {
  threads.stop(DestructorThreads::kAsked);
  return threads.wait_until_idle(patience);
}

void allow_destructor_threads(bool allowed) {
  allowed ? threads.resume(DestructorThreads::kAsked) : void(threads.stop(DestructorThreads::kAsked));
}

void follow_destructor_policy() {
  if (threads.is_stopped()) return void(threads.wait_until_idle(kDestructorPatience));
  start_destructor_threads(false);
  threads.wake();
}

void stop_destructors() {
  if (!threads.stop(DestructorThreads::kExiting)) threads.wait_until_idle(kDestructorPatience);
}

void lock_destructors_for_fork() {
  queue::lock_for_fork();
  early_release::lock_for_fork().lock();
  destructor_pacing::lock_for_fork().lock();
}

void unlock_destructors_after_fork(bool in_child) {
  if (in_child) threads.forget_others_after_fork();
  destructor_pacing::lock_for_fork().unlock();
  early_release::lock_for_fork().unlock();
  queue::unlock_after_fork(in_child);
}

}  // namespace gleaner::runtime
