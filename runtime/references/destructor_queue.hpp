// The dead objects whose destructors have yet to run, and the actions that are due.
//
// An entry stands for up to 64 objects of one block, so queueing costs next to nothing for each. Young collections need
// not look at old objects, of which there may be millions, so each generation has a queue. Callers are in a NoStop or
// hold the collector lock, except for the counters.
//
// Destroying a queued object does not write to it, since that would dirty an old page, which young collections must
// then scan. So only the queue knows whether a spent object's destructor has yet to run.
#pragma once

#include <optional>

#include "platform/function_ref.hpp"
#include "platform/own_memory.hpp"
#include "runtime/heap/slot_set.hpp"

namespace gleaner::runtime {

namespace destructor_queue {

/// What one thread has taken from the queue and not yet finished. It still counts as waiting. That thread clears the
/// bits as it goes, and collectors read them at any time: a stale bit only keeps an object for one more collection.
struct alignas(64) Batch {
  Address first;
  std::atomic<std::uint64_t> bits;
  /// The last object whose destructor the runner has begun.
  Relaxed<Address> begun;
  /// Finished, and not yet passed to count_finished(). Only the runner uses it.
  unsigned uncounted;
  /// Identifies the thread, for the child of a fork. Null while the record is unused.
  const void* runner;
};

void push(Trace generation, std::span<const SlotSet> sets);
/// Up to `most` objects of the oldest entry, or null. Young objects come first.
Batch* take(unsigned most);
/// Puts back what is left of the batch.
void put_back(Batch& batch);

/// Whether the object was constructed, and its destructor has not begun. Its type has a destructor.
bool awaits_destructor(const Slot& slot);
/// Makes the destructor of a spent object the caller's to run, and gives its trailer. That is zero if the destructor
/// has begun already. It gives nothing if another thread is about to run it, in which case the trailer must be left
/// alone.
std::optional<detail::trailer> withdraw(const Slot& slot);

/// Passes the waiting objects that matter to `trace`, and holds no lock meanwhile.
void for_each_waiting(Trace trace, FunctionRef<void(Address)> visit);

/// Whether old objects have been taken since the call before the last. Their pages are scanned in two young pauses.
bool take_old_activity();

/// Entries ever queued, and ever finished. The runner calls count_finished() once their effects are complete.
std::uint64_t queued();
std::uint64_t finished();
void count_finished(unsigned count);
inline std::uint64_t pending() {
  const std::uint64_t done = finished();
  return saturating_sub(queued(), done);
}
/// Threads that wait for slow destructors. While there are any, runners count each object as it finishes, and otherwise
/// each batch.
extern constinit std::atomic<unsigned> waiters;
/// Sleeps until finished() has reached `count`, or until the deadline.
void wait_until(std::uint64_t count, Instant deadline, bool may_be_slow = true);

void lock_for_fork();
void unlock_after_fork(bool in_child);

}  // namespace destructor_queue
}  // namespace gleaner::runtime
