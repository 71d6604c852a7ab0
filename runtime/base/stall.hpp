// Counts the time for which the collector holds up the program.
#pragma once

#include "platform/sync.hpp"

namespace gleaner::runtime {

/// While one lives, a thread is held up. Stalls that overlap count once toward the total, which so never passes the
/// time on the clock. Its holder must not be left by a signal handler's jump.
class [[nodiscard]] Stall {
 public:
  Stall();
  ~Stall();
  Stall(const Stall&) = delete;
  Stall& operator=(const Stall&) = delete;

  /// For the child of a fork, where the other threads are gone.
  static void forget_others();

 private:
  Instant start_ = platform::now();
};

}  // namespace gleaner::runtime
