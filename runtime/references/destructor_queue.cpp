#include "runtime/references/destructor_queue.hpp"

#include "runtime/base/no_stop.hpp"

namespace gleaner::runtime::destructor_queue {
namespace {

using platform::Locked;

constexpr std::uint64_t kNever = ~std::uint64_t{0};

/// First in, first out.
struct Queue {
  platform::OwnVector<SlotSet> entries;
  std::size_t head = 0;

  [[nodiscard]] std::span<SlotSet> waiting() const { return entries.span().subspan(head); }
  void drop(std::size_t count) {
    constexpr std::size_t kMostKept = 64_KiB / sizeof(SlotSet);
    head += count;
    if (2 * head <= entries.size()) return;
    const bool was_long = entries.size() > kMostKept;
    entries.set_end(std::copy(entries.begin() + std::exchange(head, 0), entries.end(), entries.begin()));
    if (entries.empty() && was_long) entries.reset();
  }
};

// The queues and the list of batches are under `lock`, which comes after the classes' and the references' locks.
constinit platform::Lock lock;
constinit Queue young_queue, old_queue;
constinit platform::OwnVector<Batch*> batches;
/// Calls of take_old_activity() that will give true.
constinit unsigned old_activity = 0;

// Sequentially consistent: either a runner sees a waiter's `wake_at`, or the waiter sees the runner's count.
constinit std::atomic<std::uint64_t> queued_count{0}, finished_count{0};
alignas(64) constinit std::atomic<std::uint64_t> wake_at{kNever};
constinit platform::Futex wakes{0};

/// The address of any thread-local tells threads apart.
const void* this_thread() { return &gate; }

void for_each_in(SlotSet set, FunctionRef<void(Address)> visit) {
  const Bytes size = heap.find(set.first).size;
  platform::for_each_bit(set.bits, [&](unsigned index) { visit(set.first + index * size); });
}

bool is_old(SlotSet set) { return (slot_state::kIsYoung.find(heap.find(set.first).state, 64) & set.bits) == 0; }

void put_back_locked(Batch& batch) {
  if (const std::uint64_t rest = batch.bits.exchange(0, std::memory_order_relaxed))
    young_queue.entries.push_back({batch.first, rest});
  batch.uncounted = 0;
  batch.runner = nullptr;
}

}  // namespace

alignas(64) constinit std::atomic<unsigned> waiters{0};

void push(Trace generation, std::span<const SlotSet> sets) {
  std::uint64_t count = 0;
  for (const SlotSet set : sets) count += static_cast<std::uint64_t>(std::popcount(set.bits));
  const Locked guard(lock);
  (generation == Trace::young ? young_queue : old_queue).entries.append(sets);
  queued_count += count;
}

Batch* take(unsigned most) {
  const Locked guard(lock);
  Queue& queue = young_queue.waiting().empty() ? old_queue : young_queue;
  if (queue.waiting().empty()) return nullptr;
  if (&queue == &old_queue) old_activity = 2;
  SlotSet& entry = queue.waiting().front();
  std::uint64_t rest = most < 64 ? entry.bits : 0;
  for (; rest != 0 && most > 0; --most) rest &= rest - 1;

  Batch** unused = std::find_if(batches.begin(), batches.end(), [](Batch* each) { return each->runner == nullptr; });
  if (unused == batches.end()) {
    batches.push_back(platform::own_new<Batch>());
    unused = &batches.back();
  }
  Batch& batch = **unused;
  batch.first = entry.first;
  batch.bits.store(std::exchange(entry.bits, rest) & ~rest, std::memory_order_relaxed);
  batch.runner = this_thread();
  if (rest == 0) queue.drop(1);
  return &batch;
}

void put_back(Batch& batch) {
  const Locked guard(lock);
  put_back_locked(batch);
}

void for_each_waiting(Trace trace, FunctionRef<void(Address)> visit) {
  // A copy, since marking takes locks that come before this one.
  platform::ScopedVector<SlotSet> roots;
  {
    const Locked guard(lock);
    if (trace == Trace::young) {
      const std::span<SlotSet> waiting = young_queue.waiting();
      const auto aged = std::partition(waiting.begin(), waiting.end(), is_old);
      old_queue.entries.append({waiting.begin(), aged});
      young_queue.drop(static_cast<std::size_t>(aged - waiting.begin()));
    } else {
      roots.append(old_queue.waiting());
    }
    roots.append(young_queue.waiting());
    for (const Batch* batch : batches) roots.push_back({batch->first, batch->bits.load(std::memory_order_relaxed)});
  }
  for (const SlotSet set : roots) for_each_in(set, visit);
}

bool take_old_activity() {
  const Locked guard(lock);
  return std::exchange(old_activity, std::max(old_activity, 1U) - 1) != 0;
}

std::uint64_t queued() { return queued_count; }
std::uint64_t finished() { return finished_count; }

void count_finished(unsigned count) {
  if ((finished_count += count) < wake_at) return;
  wake_at = kNever;
  ++wakes;
  platform::futex_wake(wakes);
}

void wait_until(std::uint64_t count, Instant deadline) {
  ++waiters;
  for (Instant now = platform::now(); now < deadline; now = platform::now()) {
    const std::uint32_t seen = wakes;
    for (std::uint64_t least = wake_at; count < least && !wake_at.compare_exchange_weak(least, count);) {
    }
    if (finished_count >= count) break;
    platform::futex_wait(wakes, seen, deadline - now);
  }
  --waiters;
}

void lock_for_fork() { lock.lock(); }

void unlock_after_fork(bool in_child) {
  if (in_child) {
    // The other runners are gone. An object that one was destroying has no trailer left, so nothing runs twice.
    std::uint64_t left = 0;
    for (Batch* batch : batches) {
      if (batch->runner != this_thread()) put_back_locked(*batch);
      left += static_cast<std::uint64_t>(std::popcount(batch->bits.load(std::memory_order_relaxed))) + batch->uncounted;
    }
    for (const Queue* queue : {&young_queue, &old_queue}) {
      for (const SlotSet set : queue->waiting()) left += static_cast<std::uint64_t>(std::popcount(set.bits));
    }
    finished_count = queued_count - left;
    waiters = 0;
  }
  lock.unlock();
}

}  // namespace gleaner::runtime::destructor_queue
