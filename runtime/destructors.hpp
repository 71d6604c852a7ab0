// The queue of dead objects whose destructors have yet to run, and the thread that runs them.
#pragma once

#include "platform/function_ref.hpp"
#include "platform/own_memory.hpp"
#include "runtime/heap_map.hpp"

namespace gleaner::runtime {

/// Queues the doomed objects of one block, for the sweeper.
class DestructorBatch {
 public:
  explicit DestructorBatch(Trace trace) : trace_(trace) {}
  ~DestructorBatch() { flush(); }
  DestructorBatch(const DestructorBatch&) = delete;
  DestructorBatch& operator=(const DestructorBatch&) = delete;
  void add(const Slot& slot);

 private:
  void flush();
  Trace trace_;
  std::size_t count_ = 0;
  std::array<Address, 128> objects_;
};

/// The caller is in a NoStop or holds the collector lock.
void queue_action(detail::action* action);

/// The queue is a root that pins. Passes the part that matters to `trace`, as arrays of pointers.
void for_each_destructor_root(Trace trace, FunctionRef<void(Range)> visit);

/// Runs the object's destructor unless it has run or is running.
void destroy_once(const Slot& slot);
std::size_t run_pending_destructors();

/// Records that the program has an object with a destructor, or an action. Call it outside any NoStop.
void expect_destructors();
/// Starts the thread if it has work, or with `ahead` if it may get some. Call it outside any NoStop.
void start_destructor_thread(bool ahead);
/// Returns when what was queued has run. Gives up when no destructor has finished for `patience`, since one may be
/// waiting for a lock that the caller holds.
void wait_for_destructors(Duration patience);
std::size_t pending_destructors();
/// For exit: lets the running destructor finish, and starts no other.
void stop_destructors();

void lock_destructors_for_fork();
void unlock_destructors_after_fork(bool in_child);

}  // namespace gleaner::runtime
