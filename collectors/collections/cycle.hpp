// A concurrent cycle marks the whole heap while the program runs. This is what the two kinds have in common.
//
// Whichever thread holds the collector lock takes the next step, and that is mostly the background thread. A cycle
// records its phases in WholeHeap::event and what it cost in WholeHeap::sample, and ends with WholeHeap::end_trace().
#pragma once

#include "collectors/collections.hpp"
#include "collectors/collections/whole_heap.hpp"

namespace gleaner::collectors {

class Cycle {
 public:
  /// What the next step does to the program.
  enum class Next : std::uint8_t {
    runs_beside,
    /// It may stop the threads for an instant, and finds nothing dead.
    may_stop_threads,
    /// It is a pause.
    pauses,
  };
  struct Outcome {
    /// Marking is complete, and WholeHeap has begun its sweep.
    bool is_marked = false;
    /// Null, or why the cycle cannot go on. The caller then abandons it.
    const char* failure = nullptr;
  };

  /// Null, or why this kind of cycle cannot start now.
  virtual const char* obstacle() = 0;
  /// The last sweep is finished, and WholeHeap has a new event and an empty sample.
  virtual void start(const CycleRequest& request) = 0;
  /// Works until the limit, or until the end of a phase. `allocators_wait` says that the program's threads spend much
  /// of their time waiting for this cycle, which leaves their processors free.
  virtual Outcome step(const Limit& limit, bool allocators_wait) = 0;
  /// Runs while the program puts off the cycle's next pause. Says whether it must run again soon.
  virtual bool keep_watch() { return false; }
  /// Drops the cycle at any step, and says whether it has left marks in the heap. The next collection is then a full
  /// one, which first takes them off.
  virtual bool abandon() = 0;
  /// Runs in the child of the program's fork, before its first step there. Says whether the cycle can go on.
  virtual bool survives_fork() { return true; }

  /// Whether an ended cycle has left something that takes long to clear away. The background thread then tidies up.
  [[nodiscard]] virtual bool has_leftovers() const { return false; }
  virtual void tidy_up() {}

  [[nodiscard]] virtual Next next() const = 0;
  /// Whether the next step is better left to the background thread.
  [[nodiscard]] virtual bool needs_lasting_thread() const { return false; }
  [[nodiscard]] virtual bool allows_young() const = 0;
  /// Whether the program makes new work as fast as the cycle does it, so that it must be slowed whatever the heap's
  /// size.
  [[nodiscard]] virtual bool is_outrun() const { return false; }

 protected:
  ~Cycle() = default;
};

}  // namespace gleaner::collectors
