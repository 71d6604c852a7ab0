// Ends storms of page faults. Callers hold the collector lock.
//
// A program that rewrites a large array from end to end, as a game does in each frame, takes a fault on every protected
// page of it. For 64 MiB that comes to 25 ms, which the program feels as a stall although no pause is under way, and
// which is many times what it costs to scan those pages. So while a large object is protected, the background thread
// watches the process's count of faults. If that jumps and the object is the cause, the object is left unprotected
// for as long as it holds few pointers.
#pragma once

#include "collectors/phases/scan.hpp"

namespace gleaner::collectors {

class FaultWatch {
 public:
  /// Gives the time until it should be called again.
  Duration look();

 private:
  void exempt_if_rewritten(runtime::BlockSpan object, Instant now);

  Instant last_look_;
  std::uint64_t faults_ = 0;
  /// At this time all exempt objects are protected again, since the program may have changed its habits.
  Instant exempt_until_;
};

}  // namespace gleaner::collectors
