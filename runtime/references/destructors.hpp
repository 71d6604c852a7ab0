// Running destructors: on the collector's threads for them, or on a thread that asks to.
#pragma once

#include "runtime/references/destructor_queue.hpp"

namespace gleaner::runtime {

inline constexpr unsigned kMostDestructorThreads = 16;
/// How long a running destructor is waited for when the threads are stopped. It may be waiting for the caller.
inline constexpr Duration kDestructorPatience = std::chrono::seconds(2);

/// For these two, the caller is in a NoStop or holds the collector lock.
void queue_destructors(Trace generation, std::span<const SlotSet> objects);
void queue_action(detail::action* action);
/// A sweep has ended, so all that it found is queued. It spared `doomed` bytes. The caller holds the collector lock.
void on_sweep_end(Trace trace, Bytes doomed);

/// A woken thread may take the processor of the collector lock's holder for a whole time slice, and allocators would
/// wait for the lock meanwhile. So the holder only owes that wake, and calls the second once it has released the lock.
/// It also holds wakes back for as long as the background thread has blocks left to sweep. Gives true if they are held.
[[nodiscard]] bool hold_destructor_wakes(bool held);
/// Sends an owed wake, even a held one. Call it also before waiting for destructors, and in lent time.
void wake_destructor_threads_if_owed();

/// Runs the object's destructor unless it has run or is running. False if another thread is about to run it or is doing
/// so, in which case the caller must not free the object.
[[nodiscard]] bool destroy_once(const Slot& slot);
/// Runs them on this thread, and says how many ran. The second form starts none after `length`.
std::size_t run_pending_destructors();
std::size_t run_pending_destructors(Duration length);

/// Records that the program has an object with a destructor, or an action. Call it outside any NoStop.
void expect_destructors();
/// Starts the threads if they have work, or with `ahead` if they may get some. Call it outside any NoStop.
void start_destructor_threads(bool ahead);
/// Whether other threads run the destructors, so that the caller may wait for them.
bool may_wait_for_destructors();
/// Returns when what was queued has run. Gives up when no destructor has finished for `patience`, since one may be
/// waiting for a lock that the caller holds.
void wait_for_destructors(Duration patience);

/// Whether destructors run only where the program asks for them.
bool are_destructors_manual();
/// Makes the threads start no more destructors, and waits for the running ones. False if `patience` ran out first.
bool make_destructors_manual(Duration patience);
/// The first runs with the change of the option, so that nobody sees one without the other. The second then starts the
/// threads or waits for them to stop, and needs the collector lock to be free.
void allow_destructor_threads(bool allowed);
void follow_destructor_policy();
/// Stops the threads in the same way at exit, which nothing undoes.
void stop_destructors();

void lock_destructors_for_fork();
void unlock_destructors_after_fork(bool in_child);

}  // namespace gleaner::runtime
