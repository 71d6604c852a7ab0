// How long a thread that makes objects with destructors waits for the queue: arithmetic, with no heap behind it.
//
// What waits in the queue cannot be reclaimed, so the program must not make such objects faster than they are
// destroyed. After a sweep it may make a quarter as many as the sweep queued, and then three for every five that are
// destroyed. So the queue is empty before the next collection, and a backlog shrinks. Threads that make none never
// wait.
#pragma once

#include <cstdint>

#include "platform/units.hpp"

namespace gleaner::runtime {

class DestructorPacer {
 public:
  /// The queue's counters at one moment.
  struct Progress {
    Instant now;
    std::uint64_t queued;
    std::uint64_t finished;
  };
  /// Wait until `finished` destructors have, but for no longer than `longest`. Zero for no wait.
  struct Wait {
    std::uint64_t finished = 0;
    Duration longest{};
  };

  /// A sweep has queued all that it found, and spared `doomed` bytes. A wait should take about `step_time`.
  void begin_period(const Progress& progress, Bytes doomed, Duration step_time);
  /// A thread has made `count` more objects. If it is told to wait, it calls end_wait() afterwards.
  Wait charge(const Progress& progress, std::uint64_t count);
  void end_wait(const Progress& before, const Progress& after, const Wait& wait);

  /// How many objects a thread makes between two charges. Zero while none need be counted.
  [[nodiscard]] unsigned step() const { return step_; }

 private:
  [[nodiscard]] std::uint64_t finishes_owed() const;
  [[nodiscard]] unsigned step_for(Duration each) const;

  Duration step_time_{};
  /// The counters at the start of the period, and the size of what was then waiting.
  std::uint64_t queued_ = 0, finished_ = 0;
  Bytes backlog_ = 0;
  /// A queue this short holds too little memory to wait for.
  std::uint64_t harmless_ = 0;
  std::uint64_t allowance_ = 0, made_ = 0;
  unsigned step_ = 0;
  unsigned waiting_ = 0;

  /// The time that a destructor takes, and the moment since which it is being measured.
  Duration each_ = std::chrono::microseconds(1);
  Progress measured_from_{};
  /// Waits in a row in which no destructor finished, and the waits that are left out because of them. The waiter may
  /// hold a lock that a destructor wants.
  unsigned futile_ = 0, to_skip_ = 0;
};

}  // namespace gleaner::runtime
