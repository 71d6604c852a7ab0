// Whoever holds the collector lock is the collector: an allocator at its checkpoint, or the background thread. The
// latter works in slices, and gives the lock up whenever a thread of the program asks for it.
#pragma once

#include <atomic>

#include "collectors/control/background.hpp"
#include "platform/sync.hpp"
#include "runtime/base/check.hpp"
#include "runtime/references/destructors.hpp"

namespace gleaner::collectors {

class CollectorLock {
 public:
  void lock() {
    lock_.lock();
    runtime::set_holds_collector_lock(true);
  }
  void unlock() {
    const bool holds_wakes = runtime::hold_destructor_wakes(background::has_blocks_to_sweep());
    runtime::set_holds_collector_lock(false);
    lock_.unlock();
    if (!holds_wakes) runtime::wake_destructor_threads_if_owed();
  }
  /// A thread of the program takes the lock this way, so that the background thread gives way to it.
  void lock_urgently() {
    ++waiters_;
    lock();
    --waiters_;
  }
  [[nodiscard]] bool is_wanted() const { return waiters_ != 0; }
  [[nodiscard]] const std::atomic<unsigned>& waiters() const { return waiters_; }
  /// In the child of a fork, the threads that were waiting are gone.
  void forget_waiters() { waiters_ = 0; }

 private:
  platform::Lock lock_;
  std::atomic<unsigned> waiters_{0};
};

inline constinit CollectorLock collector_lock;

}  // namespace gleaner::collectors
