#include "runtime/destructors.hpp"

#include <cstdlib>

#include "runtime/explicit_blocks.hpp"
#include "runtime/inspect/beacon.hpp"
#include "runtime/options.hpp"
#include "runtime/service_thread.hpp"
#include "runtime/sweep.hpp"

namespace gleaner::runtime {
namespace {

using namespace std::chrono_literals;
using platform::Locked;

/// Objects and actions, first in, first out.
struct Queue {
  platform::OwnVector<Address> entries;
  std::size_t head = 0;

  [[nodiscard]] std::span<Address> waiting() const { return entries.span().subspan(head); }
  std::size_t take(std::span<Address> into) {
    const std::size_t count = std::min(into.size(), waiting().size());
    std::copy_n(waiting().begin(), count, into.begin());
    head += count;
    if (2 * head > entries.size()) {
      entries.resize(static_cast<std::size_t>(std::copy(entries.begin() + head, entries.end(), entries.begin()) -
                                              entries.begin()));
      head = 0;
      if (entries.empty()) entries.reset();
    }
    return count;
  }
};

void serve(ServiceThread& self);

// The queues are under `lock`, which comes after the classes' and the references' locks.
constinit platform::Lock lock;
/// Young collections need not look at old objects, of which there may be millions.
constinit Queue young_queue, old_queue;
constinit std::atomic<std::uint64_t> queued{0}, finished{0};
/// Changes after each batch, for waiters.
constinit platform::Futex batches{0};
constinit std::atomic<unsigned> waiters{0};
/// The value of `finished` at which a waiter last gave up.
constinit Relaxed<std::uint64_t> stuck_at = ~std::uint64_t{0};
/// Sequentially consistent: either exit sees the thread busy, or the thread sees the exit.
constinit std::atomic<bool> exiting{false}, thread_busy{false};
constinit Relaxed<bool> expected;
constinit ServiceThread thread("gleaner-destroy", ServiceThread::Role::program, serve);

void enqueue(Queue& queue, std::span<const Address> entries) {
  {
    const Locked guard(lock);
    queue.entries.append(entries);
    queued += entries.size();
  }
  thread.wake();
}

void run_entry(Address entry) {
  const Slot slot = heap.find(entry);
  if (type_of(slot).is_explicit()) {
    auto* action = entry.as<detail::action>();
    action->run(action);
    free_by_hand(entry, "when_reclaimed");
    return;
  }
  destroy_once(slot);
  ledger.destructors_run += 1;
  const NoStop no_stop;
  sweep_if_needed(slot.block);
  heap.notes_of(slot) &= ~note::kPending;
}

/// Not inlined, so that the frame that held the objects is dead when the thread sleeps.
[[gnu::noinline]] std::size_t run_batch(bool on_thread) {
  std::array<Address, 64> batch{};  // On the stack, they stay roots.
  std::size_t count = 0;
  {
    const NoStop no_stop;
    const Locked guard(lock);
    count = young_queue.take(batch);
    if (count == 0) count = old_queue.take(batch);
  }
  const DeferredFrees deferred;
  for (std::size_t index = 0; index < count && !(on_thread && exiting); ++index) {
    run_entry(batch[index]);
    finished.fetch_add(1, std::memory_order_release);
  }
  explicit_bzero(batch.data(), sizeof batch);
  publish_counters();
  ++batches;
  if (waiters != 0) platform::futex_wake(batches);
  return count;
}

/// Destructors leave pointers below the stack pointer, where the frames of the wait would keep them as live words.
[[gnu::noinline]] void scrub_dead_frames() {
  std::array<char, 8_KiB> frames;
  explicit_bzero(frames.data(), frames.size());
}

void serve(ServiceThread& self) {
  do {
    thread_busy = true;
    while (!exiting && run_batch(true) != 0) {
    }
    thread_busy = false;
    scrub_dead_frames();
  } while (self.wait());
}

}  // namespace

void DestructorBatch::add(const Slot& slot) {
  make_noted(slot.block);
  heap.notes_of(slot) |= note::kPending;
  objects_[count_++] = slot.address;
  if (count_ == objects_.size()) flush();
}

void DestructorBatch::flush() {
  if (count_ != 0)
    enqueue(trace_ == Trace::young ? young_queue : old_queue, {objects_.data(), std::exchange(count_, 0)});
}

void queue_action(detail::action* action) {
  const Address entry = Address::of(action);
  enqueue(old_queue, {&entry, 1});  // Uncollectable, so no trace needs the entry.
}

void for_each_destructor_root(Trace trace, FunctionRef<void(Range)> visit) {
  // A copy, since marking takes locks that come before this one.
  platform::ScopedVector<Address> roots;
  {
    const Locked guard(lock);
    if (trace == Trace::young) {
      const std::span<Address> waiting = young_queue.waiting();
      const auto aged = std::partition(waiting.begin(), waiting.end(),
                                       [](Address object) { return life::kIsOld.matches(*heap.find(object).life); });
      old_queue.entries.append({waiting.begin(), aged});
      young_queue.head += static_cast<std::size_t>(aged - waiting.begin());
    } else {
      roots.append(old_queue.waiting());
    }
    roots.append(young_queue.waiting());
  }
  visit(Range::sized(Address::of(roots.begin()), roots.span().size_bytes()));
}

void destroy_once(const Slot& slot) {
  const auto destroy = type_of(slot).destroy;
  if (destroy == nullptr) return;
  const detail::trailer armed = __atomic_exchange_n(&slot.trailer(), 0, __ATOMIC_ACQ_REL);
  if (armed != 0) destroy(slot.address.as(), armed);
}

std::size_t run_pending_destructors() {
  std::size_t total = 0;
  while (const std::size_t count = run_batch(false)) total += count;
  return total;
}

void expect_destructors() {
  // A last resort, for an exit that passes by the other hooks. Never from malloc, which atexit calls under its lock.
  if (!expected && !expected.exchange(true)) std::atexit(stop_destructors);
}

void start_destructor_thread(bool ahead) {
  if (options.destructors != DestructorPolicy::thread || exiting || thread.running()) return;
  if (!(ahead && expected) && pending_destructors() == 0) return;
  thread.start();
}

void wait_for_destructors(Duration patience) {
  if (!thread.running() || thread.is_current() || exiting) return;
  const std::uint64_t target = queued;
  if (stuck_at == finished) patience /= 10;
  Instant deadline = platform::now() + patience;
  ++waiters;
  for (std::uint64_t seen = finished; seen < target;) {
    const std::uint32_t batch = batches;
    if (finished == seen) platform::futex_wait(batches, batch, std::min<Duration>(deadline - platform::now(), 10ms));
    if (const std::uint64_t done = finished.load(std::memory_order_acquire); done != seen) {
      seen = done;
      deadline = platform::now() + patience;
    } else if (platform::now() >= deadline) {
      stuck_at = seen;
      break;
    }
  }
  --waiters;
}

std::size_t pending_destructors() {
  const std::uint64_t done = finished;
  return queued - done;
}

void stop_destructors() {
  if (exiting.exchange(true) || thread.is_current()) return;
  const Instant deadline = platform::now() + 2s;
  while (thread_busy && platform::now() < deadline) platform::futex_wait(batches, batches, 1ms);
}

void lock_destructors_for_fork() { lock.lock(); }

void unlock_destructors_after_fork(bool in_child) {
  if (in_child && !DeferredFrees::active()) {
    // The batch that was running is gone. Its objects that are still whole will be found dead again.
    finished = queued - young_queue.waiting().size() - old_queue.waiting().size();
    thread_busy = false;
  }
  lock.unlock();
}

}  // namespace gleaner::runtime
