// The marker, which serves young, concurrent and whole-heap traces alike.
//
// It shares a job among workers, each of which has a Tracer. The workers take the job's tasks in turn, and then steal
// from one another until all are out of work.
#pragma once

#include <array>
#include <atomic>

#include "collectors/phases/tracer.hpp"
#include "collectors/phases/workers.hpp"
#include "platform/machine.hpp"

namespace gleaner::collectors {

class Marker {
 public:
  constexpr explicit Marker(Trace trace) : trace_(trace) {}

  struct Job {
    unsigned workers = 1;
    /// Whether the program is running.
    bool concurrent = false;
    /// If this is false, the objects that the tasks mark are left for a later job to scan.
    bool follow = true;
    Limit limit = {};
  };
  using Task = FunctionRef<void(Tracer&, std::size_t index)>;

  /// Runs the tasks, and traces all the work there is. Gives false if the limit came first: some tasks may not have
  /// run, and the work that is left stays for the next job.
  bool run(const Job& job, std::size_t tasks, Task task);
  bool drain(const Job& job) {
    return run(job, 0, [](Tracer&, std::size_t) {});
  }
  /// Marks on the calling thread, and leaves the scanning to the next job.
  void seed(bool concurrent, FunctionRef<void(Tracer&)> mark) {
    run({.concurrent = concurrent, .follow = false}, 1, [&](Tracer& tracer, std::size_t) { mark(tracer); });
  }
  /// Runs `task` and traces all the work there is, on the calling thread alone, which may be any worker of another job.
  /// Gives false if the limit came first.
  bool run_alone(Purpose purpose, const Job& job, FunctionRef<void(Tracer&)> task);
  /// Forgets any work, and gives back the memory of deep stacks.
  void reset();

  /// Whether most objects since the last reset were reached by following lists.
  [[nodiscard]] bool was_narrow() const;
  [[nodiscard]] Trace trace() const { return trace_; }
  /// Says whether a trace with Purpose::disown has come to a malloc block since the last call.
  bool take_found_malloc();

  /// While this is on, the marker lists the objects that it marks in blocks with BlockDescriptor::kAttached. That lets
  /// an embedder trace objects whose layout only it knows. Call it between jobs.
  void report_attached(bool on) { reports_attached_ = on; }
  /// Moves the listed objects to `objects`. Call it between jobs.
  void take_reported(platform::OwnVector<Address>& objects);

  /// With Purpose::doom, this receives the pointers that led to watched objects. Its user empties it.
  platform::OwnVector<Address> watched_targets;

 private:
  friend class Tracer;
  struct Piece {
    Range range;
    bool unaligned;
  };

  void begin(Purpose purpose, const Job& job, bool alone);
  Tracer& tracer(unsigned worker);
  void add_large(Piece object);
  bool scan_large(Tracer& tracer);
  void work(unsigned worker, const Job& job, std::size_t tasks, Task task);
  bool find_work(Tracer& thief, const Job& job);

  Trace trace_;
  Purpose purpose_ = Purpose::mark;
  LineTest line_test_{};
  bool concurrent_ = false;
  bool alone_ = false;
  bool reports_attached_ = false;
  bool lists_false_pointers_ = false;
  unsigned tracer_count_ = 0;
  std::array<Tracer*, kMostWorkers> tracers_{};

  /// Large objects are scanned a piece at a time, by any worker, so no stack grows with their size.
  platform::Lock large_lock_;
  std::atomic<bool> has_large_{false};
  platform::OwnVector<Piece> large_;

  alignas(64) std::atomic<std::size_t> next_task_{0};
  /// Workers that hold work. One that does not looks at its own steal queue and the large objects before it leaves this
  /// count, and joins it again before it takes any, so zero means that the trace is complete.
  alignas(64) std::atomic<unsigned> busy_{0};
  /// Busy workers share their stacks while this is nonzero. It is only a hint.
  std::atomic<unsigned> idle_workers_{0};
  std::atomic<bool> stopped_{false};
};

}  // namespace gleaner::collectors
