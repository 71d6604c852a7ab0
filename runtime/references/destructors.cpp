#include "runtime/references/destructors.hpp"

#include <cstdlib>

#include "platform/x86_64/stale_words.hpp"
#include "runtime/base/beacon.hpp"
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

/// The count of finished destructors at which a waiter last gave up.
constinit Relaxed<std::uint64_t> stuck_at = ~std::uint64_t{0};
/// Sequentially consistent: either exit sees a thread busy, or the thread sees the exit.
constinit std::atomic<bool> exiting{false};
constinit platform::Futex busy_threads{0};
constinit Relaxed<bool> expected;
constinit auto all_threads =
    ServiceThread::array_of<kMostDestructorThreads>("gleaner-destroy", ServiceThread::Role::program, serve);

std::span<ServiceThread> threads() { return std::span(all_threads).first(options.destructor_threads); }
bool is_destructor_thread() { return std::ranges::any_of(threads(), &ServiceThread::is_current); }

void wake_threads() {
  for (ServiceThread& thread : threads()) thread.wake();
}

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
[[gnu::noinline]] std::size_t destroy_all(queue::Batch& batch, bool on_thread) {
  const Slot first = heap.find(batch.first);
  const Type& type = type_of(first);
  const DeferredFrees deferred;
  std::size_t total = 0;
  unsigned ran = 0;
  const auto add_to_totals = [&] {
    if (!type.is_explicit()) ledger.destructors_run += ran;
    total += std::exchange(ran, 0);
  };
  for (std::uint64_t rest = batch.bits.load(std::memory_order_relaxed); rest != 0 && !(on_thread && exiting);) {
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
bool run_batch(bool on_thread, std::size_t& total) {
  queue::Batch* batch = [] {
    const NoStop no_stop;
    return queue::take(batch_size());
  }();
  if (batch == nullptr) return false;
  total += destroy_all(*batch, on_thread);
  // The count lets collect() return, and this thread may then not run again for several collections. An address that
  // it still held would keep the object in that slot alive, or the next object to lie there.
  platform::wipe_stale_words();
  queue::count_finished(std::exchange(batch->uncounted, 0));
  const NoStop no_stop;
  queue::put_back(*batch);
  return true;
}

/// Runs destructors until none is left, and frees what they have freed.
std::size_t run_all(bool on_thread) {
  std::size_t total = 0;
  for (unsigned round = 1; !(on_thread && exiting) && (run_batch(on_thread, total) || early_release::release_some());
       ++round) {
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
    ++busy_threads;
    run_all(true);
    if (--busy_threads == 0 && exiting) platform::futex_wake(busy_threads);
    scrub_dead_frames();
  } while (self.wait());
}

}  // namespace

void queue_destructors(Trace generation, std::span<const SlotSet> objects) {
  if (objects.empty()) return;
  queue::push(generation, objects);
  if (generation == Trace::whole) wake_threads();  // A young sweep is in a pause, and wakes them at its end.
}

void queue_action(detail::action* action) {
  const SlotSet entry{Address::of(action), 1};
  queue_destructors(Trace::whole, {&entry, 1});  // Uncollectable, so no young trace needs the entry.
}

void on_sweep_end(Trace trace, Bytes doomed) {
  if (!has_finalizable_types()) return;
  destructor_pacing::begin_period(doomed);
  early_release::allow(trace);
  if (doomed != 0) wake_threads();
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

std::size_t run_pending_destructors() { return run_all(false); }

void expect_destructors() {
  // A last resort, for an exit that passes by the other hooks. Never from malloc, which atexit calls under its lock.
  if (!expected && !expected.exchange(true)) std::atexit(stop_destructors);
}

void start_destructor_threads(bool ahead) {
  if (options.destructors != DestructorPolicy::thread || exiting) return;
  if (!(ahead && expected) && queue::pending() == 0) return;
  for (ServiceThread& thread : threads()) thread.start();
}

bool may_wait_for_destructors() { return all_threads[0].running() && !DeferredFrees::active() && !exiting; }

void wait_for_destructors(Duration patience) {
  if (!may_wait_for_destructors()) return;
  const std::uint64_t target = queue::queued();
  std::uint64_t seen = queue::finished();
  if (stuck_at == seen) patience /= 10;
  for (Instant deadline = platform::now() + patience; seen < target;) {
    queue::wait_until(target, platform::now() + patience / 10);
    if (const std::uint64_t done = queue::finished(); std::exchange(seen, done) != done) {
      deadline = platform::now() + patience;
    } else if (platform::now() >= deadline) {
      stuck_at = seen;
      return;
    }
  }
  while (early_release::release_some()) {
  }
}

void stop_destructors() {
  if (exiting.exchange(true)) return;
  const Instant deadline = platform::now() + 2s;
  const std::uint32_t own = is_destructor_thread() ? 1 : 0;
  for (std::uint32_t busy = 0; (busy = busy_threads) > own && platform::now() < deadline;)
    platform::futex_wait(busy_threads, busy, 1ms);
}

void lock_destructors_for_fork() {
  queue::lock_for_fork();
  early_release::lock_for_fork().lock();
  destructor_pacing::lock_for_fork().lock();
}

void unlock_destructors_after_fork(bool in_child) {
  if (in_child) busy_threads = is_destructor_thread() ? 1 : 0;
  destructor_pacing::lock_for_fork().unlock();
  early_release::lock_for_fork().unlock();
  queue::unlock_after_fork(in_child);
}

}  // namespace gleaner::runtime
