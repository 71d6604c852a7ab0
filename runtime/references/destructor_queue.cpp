#include "runtime/references/destructor_queue.hpp"

#include "runtime/base/address_table.hpp"
#include "runtime/base/check.hpp"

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

/// The objects that are in either queue, by address. Few programs ask, so it is empty until start() is called.
class Index {
 public:
  [[nodiscard]] bool is_started() const { return is_started_; }
  void start() { is_started_ = true; }

  void add(std::span<const SlotSet> sets) {
    if (!is_started_) return;
    for (const SlotSet set : sets) {
      Group* group = groups_.find(set.first);
      group != nullptr ? void(group->bits |= set.bits) : groups_.insert({set.first, 0, set.bits});
    }
  }
  void remove(SlotSet set) {
    Group* group = groups_.find(set.first);
    if (group != nullptr && (group->bits &= ~set.bits) == 0) groups_.erase(set.first);
  }
  [[nodiscard]] bool contains(SlotSet set) const {
    const Group* group = groups_.find(set.first);
    return group != nullptr && (group->bits & set.bits) != 0;
  }

 private:
  struct Group {
    Address key;
    std::uint32_t next;
    std::uint64_t bits;
  };
  AddressTable<Group> groups_;
  bool is_started_ = false;
};

// The queues, their index and the list of batches are under `lock`, which comes after the classes' and the references'
// locks.
constinit platform::Lock lock;
constinit Queue young_queue, old_queue;
constinit Index queue_index;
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

void append(Queue& queue, std::span<const SlotSet> sets) {
  queue.entries.append(sets);
  queue_index.add(sets);
}

/// The set that holds just this object. The sweeper's sets start at every 64th slot of a block.
SlotSet set_of(const Slot& slot) {
  return {slot.address - slot.index % 64 * slot.size, std::uint64_t{1} << slot.index % 64};
}

bool is_queued(const Slot& slot) {
  if (!queue_index.is_started()) {
    queue_index.start();
    for (const Queue* queue : {&young_queue, &old_queue}) queue_index.add(queue->waiting());
  }
  return queue_index.contains(set_of(slot));
}

/// The batch in which the object has not finished, or null. The acquire pairs with the runner's store after the
/// destructor, whose reads so come before whatever the caller does to the object.
const Batch* batch_of(const Slot& slot) {
  const SlotSet set = set_of(slot);
  for (const Batch* batch : batches) {
    if (batch->first == set.first && (batch->bits.load(std::memory_order_acquire) & set.bits) != 0) return batch;
  }
  return nullptr;
}

bool is_waiting(const Slot& slot) {
  const Batch* batch = batch_of(slot);
  return batch != nullptr ? Address{batch->begun} != slot.address : is_queued(slot);
}

/// In the child of a fork the runner is gone, and the destructor that it was in must not run again. An action stays in
/// the batch, since it marks itself as begun and its record has yet to be freed.
void drop_begun(Batch& batch) {
  const Slot begun = heap.find(batch.begun);
  if (!begun || heap.descriptor(begun.block).has(BlockDescriptor::kExplicit)) return;
  batch.bits.fetch_and(~set_of(begun).bits, std::memory_order_relaxed);
}

void put_back_locked(Batch& batch) {
  if (const std::uint64_t rest = batch.bits.load(std::memory_order_relaxed)) {
    append(young_queue, std::array{SlotSet{batch.first, rest}});
    batch.bits.store(0, std::memory_order_relaxed);
  }
  batch.uncounted = 0;
  batch.runner = nullptr;
}

}  // namespace

alignas(64) constinit std::atomic<unsigned> waiters{0};

void push(Trace generation, std::span<const SlotSet> sets) {
  std::uint64_t count = 0;
  for (const SlotSet set : sets) count += static_cast<std::uint64_t>(std::popcount(set.bits));
  const Locked guard(lock);
  append(generation == Trace::young ? young_queue : old_queue, sets);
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
  batch.begun = Address();
  batch.runner = this_thread();
  queue_index.remove({batch.first, batch.bits.load(std::memory_order_relaxed)});
  if (rest == 0) queue.drop(1);
  return &batch;
}

void put_back(Batch& batch) {
  const Locked guard(lock);
  put_back_locked(batch);
}

bool awaits_destructor(const Slot& slot) {
  if (slot.trailer() == 0) return false;
  if (!slot.is_spent()) return true;
  const Locked guard(lock);
  return is_waiting(slot);
}

std::optional<detail::trailer> withdraw(const Slot& slot) {
  GLEANER_CHECK(!can_be_stopped() && slot.is_spent(), "a spent object is withdrawn in a NoStop");
  if (__atomic_load_n(&slot.trailer(), __ATOMIC_RELAXED) == 0) return 0;
  const Locked guard(lock);
  if (const Batch* batch = batch_of(slot); batch != nullptr && batch->runner != this_thread()) return std::nullopt;
  // The object stays in its entry. Whoever takes that does so under the lock, and then finds the trailer zero.
  return is_waiting(slot) ? __atomic_exchange_n(&slot.trailer(), 0, __ATOMIC_ACQ_REL) : 0;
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

void wait_until(std::uint64_t count, Instant deadline, bool may_be_slow) {
  if (may_be_slow) ++waiters;
  for (Instant now = platform::now(); now < deadline; now = platform::now()) {
    const std::uint32_t seen = wakes;
    for (std::uint64_t least = wake_at; count < least && !wake_at.compare_exchange_weak(least, count);) {
    }
    if (finished_count >= count) break;
    platform::futex_wait(wakes, seen, deadline - now);
  }
  if (may_be_slow) --waiters;
}

void lock_for_fork() { lock.lock(); }

void unlock_after_fork(bool in_child) {
  if (in_child) {
    std::uint64_t left = 0;
    for (Batch* batch : batches) {
      if (batch->runner != this_thread()) {
        drop_begun(*batch);
        put_back_locked(*batch);
      }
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
