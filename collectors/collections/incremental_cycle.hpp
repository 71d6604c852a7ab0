// Concurrent marking by incremental update.
//
//   protect        Every page in use is protected, so that later writes show.
//   initial mark   Pause: marks what the roots point at, and traces on for a moment.
//   mark           Traces beside the program. New objects start unmarked. Young collections go on.
//   preclean       Protects the written pages and scans their marked objects again, until few are left.
//   remark         Pause: the roots and those pages. If it would overrun, the program resumes and precleaning goes on.
//
// With late protection the first step is skipped, so that every page counts as written, and a round of precleaning
// protects nothing if its pages fit in the remark.
//
// The invariant: a marked object has been scanned since its page was last written, or is on the marker's stack, or its
// page is reported as written or has its cycle card set. A remark that runs to its end empties all of these.
//
// Then come the steps for what was not reached. If they do not fit in the same pause, they go on concurrently, new
// objects start marked, and precleaning and remark are repeated.
#pragma once

#include "collectors/collections/cycle.hpp"

namespace gleaner::collectors {

class IncrementalCycle final : public Cycle {
 public:
  constexpr explicit IncrementalCycle(WholeHeap& whole_heap) : whole_heap_(whole_heap) {}

  const char* obstacle() override;
  void start(const CycleRequest& request) override;
  Outcome step(const Limit& limit, bool allocators_wait) override;
  bool abandon() override;

  [[nodiscard]] Next next() const override;
  /// Precleaning traces the young objects anyway, and the steps after the remark need them to stand still.
  [[nodiscard]] bool allows_young() const override { return state_.step <= Step::mark; }
  [[nodiscard]] bool is_outrun() const override { return state_.stalled_rounds + state_.overruns >= 2; }
  [[nodiscard]] bool is_protecting() const { return state_.step == Step::protect; }
  [[nodiscard]] bool is_precleaning() const { return state_.step == Step::harvest || state_.step == Step::preclean; }

 private:
  enum class Step : std::uint8_t { idle, protect, initial_mark, mark, harvest, preclean, remark, unreached };

  struct State {
    Step step = Step::idle;
    const char* remark_name = "";
    BlockIndex protected_to = 0;
    /// The steps for what was not reached have begun.
    bool past_remark = false;
    /// The length of this round of precleaning, and of the shortest so far.
    Duration round{}, best_round = Duration::max();
    Duration for_unreached{};
    /// The number of pages that this round scans, and the workers' time that has gone into that.
    std::size_t pages = 0;
    Duration scanning{};
    bool is_last_round = false;
    /// The number of rounds in a row that were not clearly the shortest.
    unsigned stalled_rounds = 0;
    /// The number of remarks that ran out of time.
    unsigned overruns = 0;
    /// Allocators spend most of their time waiting.
    bool behind = false;
  };

  // Those that give a string give null, or why the cycle cannot go on.
  const char* protect();
  const char* initial_mark();
  void mark(const Limit& limit);
  const char* harvest();
  void preclean(const Limit& limit);
  const char* remark();

  void mark_roots(const Pause& pause);
  bool rescan(const Marker::Job& job);
  bool trace_unreached(const Pause& pause, const Marker::Job& job);
  void end_marking();
  [[nodiscard]] Duration remark_budget() const;
  [[nodiscard]] Duration time_to_scan(std::size_t pages) const;
  [[nodiscard]] bool fits_in_remark(std::size_t pages) const;
  [[nodiscard]] Marker::Job concurrent_job(const Limit& limit) const;
  Event& event() { return whole_heap_.event; }
  Marker& marker() { return whole_heap_.marker; }

  WholeHeap& whole_heap_;
  State state_;
  /// What one worker takes to scan the marked objects of a page, as last measured.
  double scan_ns_per_page_ = 500;
  platform::OwnVector<Pages> dirty_;
};

}  // namespace gleaner::collectors
