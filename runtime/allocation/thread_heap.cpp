#include "runtime/allocation/thread_heap.hpp"

#include <pthread.h>

#include "platform/threads.hpp"
#include "runtime/allocation/malloc_cache.hpp"
#include "runtime/allocation/sites.hpp"
#include "runtime/base/beacon.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/options.hpp"
#include "runtime/heap/types.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::runtime {
namespace {

using platform::Locked;

constexpr Bytes kCursorTableBytes = kMostClasses * sizeof(std::uint64_t);
constexpr Bytes kCredit = 64_KiB;

constinit ThreadHeap no_heap;

/// The heaps of all threads.
struct ThreadHeaps {
  /// It guards the other members, and comes before the classes' locks.
  platform::Lock lock;
  platform::OwnVector<ThreadHeap*> heaps;
  /// When there are this many heaps, those of threads that have ended are retired.
  std::size_t next_census = 16;
  pid_t process = 0;
  pthread_key_t exit_key = 0;
};
constinit ThreadHeaps all;

/// The ledger's counters are shared, so threads report less often the more of them there are. Together they must still
/// not overrun the next trigger by much.
Bytes shared_credit(Bytes allocators) {
  constexpr Bytes kMostCredit = 16 * kCredit;
  if (allocators <= 1) return kCredit;
  const Bytes trigger = std::min<Bytes>(ledger.used_trigger, ledger.pacing_trigger);
  const Bytes room = saturating_sub(trigger, ledger.used() + ledger.extra_weight);
  return std::clamp(std::min(allocators * kCredit, room / (2 * allocators)), kCredit, kMostCredit);
}

void drop_runs(ThreadHeap& thread) {
  Bytes unused = 0;
  for (const std::uint32_t id : thread.active_classes) {
    const auto cursor = static_cast<std::int64_t>(std::exchange(thread.cursors[id], 0));
    const std::int64_t slots = (cursor < 0 ? -(cursor >> 48) : 0) + std::popcount(thread.buffers[id].ready);
    unused += static_cast<Bytes>(slots) * thread.buffers[id].slot_size;
    thread.buffers[id] = {.refill_size = static_cast<std::uint16_t>(thread.buffers[id].refill_size / 2)};
  }
  thread.active_classes.clear();
  thread.blocks.flush();
  account(thread);
  // The program never had these, though the sweep will count them.
  ledger.allocated_bytes -= unused;
  ledger.unused_in_runs += unused;
}

void destroy(ThreadHeap* thread) {
  for (const Bin& bin : thread->bins) platform::own_free(bin.freed, bin.capacity * sizeof(CachedSlot));
  platform::own_free(thread->cursors, kCursorTableBytes);
  thread->buffers.reset();
  thread->active_classes.reset();
  platform::own_free(thread, sizeof *thread);
}

void retire(ThreadHeap** entry) {
  ThreadHeap* thread = *entry;
  *entry = all.heaps.back();
  all.heaps.pop_back();
  flush_caches(*thread);
  thread->active_classes.clear();
  account(*thread);
  destroy(thread);
}

void on_thread_exit(void* /*heap*/) {
  const NoStop no_stop;
  const Locked guard(all.lock);
  retire(std::find(all.heaps.begin(), all.heaps.end(), allocating_heap));
  allocating_heap = &no_heap;
  gleaner_cursors = no_cursors.data();
}

/// A thread may allocate or free again after its last key destructor has run.
void retire_dead_threads() {
  for (std::size_t index = all.heaps.size(); index-- > 0;) {
    if (all.heaps[index]->owner != 0 && !platform::thread_exists(all.process, all.heaps[index]->owner)) {
      retire(&all.heaps[index]);
    }
  }
  all.next_census = 2 * all.heaps.size() + 16;
}

[[gnu::noinline]] ThreadHeap& add_heap() {
  GLEANER_CHECK(!can_be_stopped(), "a thread's heap is made in a NoStop");
  auto* thread = platform::own_new<ThreadHeap>();
  {
    const Locked guard(all.lock);
    if (all.process == 0) {
      all.process = platform::process_id();
      pthread_key_create(&all.exit_key, on_thread_exit);
    }
    // The child of a vfork or a raw clone has other ids, and the heaps of its parent's threads.
    if (platform::process_id() == all.process) {
      thread->owner = platform::current_thread_id();
      if (all.heaps.size() >= all.next_census) retire_dead_threads();
    }
    thread->malloc_shard = all.heaps.size() % kMallocShards;
    all.heaps.push_back(thread);
  }
  allocating_heap = thread;
  pthread_setspecific(all.exit_key, thread);  // May call calloc.
  return *thread;
}

}  // namespace

constinit thread_local ThreadHeap* allocating_heap = &no_heap;

ThreadHeap& own_heap() { return allocating_heap != &no_heap ? *allocating_heap : add_heap(); }

ThreadHeap& own_heap_with_cursors() {
  ThreadHeap& thread = own_heap();
  if (thread.cursors == nullptr)
    thread.cursors = static_cast<std::uint64_t*>(platform::own_allocate(kCursorTableBytes));
  gleaner_cursors = thread.cursors;
  return thread;
}

void account(ThreadHeap& thread, Bytes upcoming) {
  if (thread.unaccounted != 0) ledger.used_bytes += std::exchange(thread.unaccounted, 0);
  const auto own = static_cast<Bytes>(thread.granted - thread.credit);
  Bytes allocators = 1;
  if (own != 0) {
    const Bytes total = ledger.allocated_bytes.add(own);
    allocators = saturating_sub(total, std::exchange(thread.total_seen, total)) / own;
    thread.allocated_lately += own;
    publish_progress(total, own);
  }
  // The verifier wants to hear of every malloc.
  const Bytes credit = options.verify ? 0
                       : options.collect_every != 0
                           ? std::min(kCredit, options.collect_every / 4)
                           : std::max(shared_credit(allocators), std::min(8 * upcoming, 8 * kCredit));
  thread.credit = thread.granted = static_cast<std::int64_t>(std::min(credit, sites::most_credit(thread)));
}

unsigned drop_all_runs() {
  GLEANER_CHECK(is_in_pause(), "other threads' buffers are emptied in a pause");
  unsigned busy = 0;
  for (ThreadHeap* thread : all.heaps) {
    drop_runs(*thread);
    busy += std::exchange(thread->allocated_lately, 0) >= kCredit ? 1 : 0;
  }
  for_each_class([](SlotClass& slot_class) { slot_class.current = kNoBlock; });
  return busy;
}

void drop_all_caches() {
  GLEANER_CHECK(is_in_pause(), "other threads' caches are emptied in a pause");
  for (ThreadHeap* thread : all.heaps) {
    for (Bin& bin : thread->bins) bin.run_length = bin.count = 0;
    for (Reserve& reserve : thread->reserves) {
      reserve.word_count = 0;
      reserve.refill_size /= 2;
    }
  }
}

void lock_thread_heaps_for_fork() { all.lock.lock(); }

void unlock_thread_heaps_after_fork(bool in_child) {
  if (in_child && all.process != 0) {
    // The other threads may have been anywhere in their fast paths, so their heaps are left as they are.
    all.process = platform::process_id();
    all.heaps.clear();
    if (allocating_heap != &no_heap) {
      allocating_heap->owner = all.process;
      all.heaps.push_back(allocating_heap);
    }
  }
  all.lock.unlock();
}

}  // namespace gleaner::runtime
