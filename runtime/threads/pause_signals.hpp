// How the collector and the threads that it stops wait for each other.
#pragma once

#include <atomic>

#include "platform/sync.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::runtime {

/// Every access is sequentially consistent: a sleeper announces itself and then tests the futex, and a waker changes
/// the futex and then looks for sleepers, so one of them sees the other.
struct PauseSignals {
  /// Counts threads that became held or parked after the collector had asked.
  platform::Futex answers{0};
  std::atomic<bool> collector_sleeps{false};
  /// Counts the ends of pauses.
  platform::Futex resumptions{0};
  std::atomic<unsigned> sleepers{0};

  void answer() {
    ++answers;
    if (collector_sleeps) platform::futex_wake(answers);
  }

  void wait_while_parked(const ThreadRecord& thread) {
    ++sleepers;
    for (std::uint32_t seen = resumptions; thread.state == ThreadState::parked; seen = resumptions) {
      platform::futex_wait(resumptions, seen);
    }
    --sleepers;
  }
};

inline constinit PauseSignals pause_signals;

}  // namespace gleaner::runtime
