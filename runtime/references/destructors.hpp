// Running destructors: on the collector's threads for them, or on a thread that asks to.
#pragma once

#include "runtime/references/destructor_queue.hpp"

namespace gleaner::runtime {

inline constexpr unsigned kMostDestructorThreads = 16;

/// For these three, the caller is in a NoStop or holds the collector lock.
void queue_destructors(Trace generation, std::span<const SlotSet> objects);
void queue_action(detail::action* action);
/// A sweep has ended, so all that it found is queued. It spared `doomed` bytes.
void on_sweep_end(Trace trace, Bytes doomed);

/// Runs the object's destructor unless it has run or is running. False if another thread is about to run it or is doing
/// so, in which case the caller must not free the object.
[[nodiscard]] bool destroy_once(const Slot& slot);
/// Says how many ran.
std::size_t run_pending_destructors();

/// Records that the program has an object with a destructor, or an action. Call it outside any NoStop.
void expect_destructors();
/// Starts the threads if they have work, or with `ahead` if they may get some. Call it outside any NoStop.
void start_destructor_threads(bool ahead);
/// Whether other threads run the destructors, so that the caller may wait for them.
bool may_wait_for_destructors();
/// Returns when what was queued has run. Gives up when no destructor has finished for `patience`, since one may be
/// waiting for a lock that the caller holds.
void wait_for_destructors(Duration patience);
/// For exit: lets the running destructors finish, and starts no other.
void stop_destructors();

void lock_destructors_for_fork();
void unlock_destructors_after_fork(bool in_child);

}  // namespace gleaner::runtime
