// When to collect, and how: arithmetic over measurements, with no heap behind it.
//
// Four small parts learn from each collection, and know nothing of one another. This class draws their answers together
// into the lines that a collector watches, which are all amounts of bytes in use:
//
//   floor          cycle_start    heap_goal        bound                failure_line
//    |------------------|------------|---------------|-----------------------|
//    <------------- room ------------>               <-- allocators wait ---->
//                       <---------- runway ---------->
//
// The floor is what the last collection kept, with the young generation. The room is what the square-root rule asks
// for, and the bound is the most memory that we spend on saving time.
//
// tuning.hpp has every constant, and tests/unit/simulator_test.cpp runs the whole on made-up programs.
#pragma once

#include "collectors/collections.hpp"
#include "collectors/policy/heap_sizer.hpp"
#include "collectors/policy/mode_chooser.hpp"
#include "collectors/policy/pacer.hpp"
#include "collectors/policy/young_sizer.hpp"

namespace gleaner::collectors {

class Policy {
 public:
  constexpr Policy() = default;
  explicit Policy(const Goals& goals);

  /// Keeps what has been measured.
  void set_goals(const Goals& goals);
  [[nodiscard]] const Goals& goals() const { return goals_; }

  void after_young(const YoungSample& sample);
  void after_whole(const WholeSample& sample);
  /// The program has outrun a cycle.
  void after_failure(Mode mode) { modes_.note_failure(mode); }
  /// The cycle that is starting has this many bytes of roots to read, and needs room for that.
  void expect_roots(Bytes size) { heap_.expect_roots(size); }
  /// Stops young collections, at least until the whole heap has been collected. `faults` is the number of written pages
  /// that made one too costly, if that is the reason.
  void give_up_generations(std::size_t faults = 0);
  /// At the end of a trace of the whole heap, says whether young collections are to follow it.
  bool try_generations();
  /// Writes are not tracked, so a young collection must rescan every old object. Gives up generations unless that
  /// promises both less work than marking them and a pause that is no longer than the alternative's.
  void lack_tracking();

  [[nodiscard]] bool generational() const { return generations_.is_on(); }
  /// Whether young collections may be given up for their cost.
  [[nodiscard]] bool generations_are_optional() const;
  [[nodiscard]] Bytes eden() const;
  [[nodiscard]] Bytes survivor_space() const { return eden() / std::max(goals_.survivor_ratio, 1U); }
  [[nodiscard]] unsigned tenuring_age() const { return young_.tenuring_age(); }

  /// Whether a cycle is better than a pause. It always is if the pause would miss the goal by far.
  [[nodiscard]] bool prefers_cycle(const HeapState& heap) const;
  /// The cheaper of the two kinds of cycle that need write tracking.
  [[nodiscard]] Mode tracked_mode() const;
  [[nodiscard]] Duration remark_budget() const;
  /// How long a pause would take over the dead objects of the whole heap, with this many bytes in use.
  [[nodiscard]] Duration predict_for_dead(Bytes used) const;

  /// Where cycles are possible, one of these two is the next trigger, as prefers_cycle() says.
  [[nodiscard]] Bytes cycle_start() const;
  [[nodiscard]] Bytes pause_start() const;
  /// A pause would collect the whole heap at this occupancy.
  [[nodiscard]] Bytes heap_goal() const;
  [[nodiscard]] Pacing pacing() const;
  /// Past this, a cycle has fallen behind for good.
  [[nodiscard]] Bytes failure_line() const { return pacing().start + overshoot(); }
  /// Old objects also die while nothing is promoted, so the whole heap is collected after this much allocation.
  [[nodiscard]] Bytes patience() const;

  /// How many eighths of a block may be in use for new objects to go into it, while the heap's blocks come to
  /// `in_blocks`.
  [[nodiscard]] unsigned fill_limit(bool scanned, Bytes in_blocks) const;

 private:
  [[nodiscard]] bool rescans() const { return rescan_ns_per_byte_ != 0; }
  [[nodiscard]] bool is_lean() const;
  [[nodiscard]] Bytes lean_room() const;
  [[nodiscard]] double cycle_cost() const;
  [[nodiscard]] Duration snapshot_stall() const;
  [[nodiscard]] Duration longest_full_pause() const;
  [[nodiscard]] Bytes floor() const;
  [[nodiscard]] Bytes bound() const;
  [[nodiscard]] Bytes overshoot() const;
  [[nodiscard]] Bytes within_limits(Bytes line) const;
  void weigh_generations(const YoungSample& sample);

  Goals goals_;
  HeapSizer heap_;
  YoungSizer young_;
  Pacer pacer_;
  GenerationChooser generations_;
  ModeChooser modes_;
  /// This is zero unless young collections go without write tracking.
  LesserOfTwo<double> rescan_ns_per_byte_;
  double rescan_discount_ = 1;
  /// What a snapshot takes in pauses, beside the roots, and the share of its time that the program then loses.
  LesserOfTwo<Duration> fork_;
  LesserOfTwo<double> slowdown_after_fork_;
  Mode last_cycle_ = Mode::incremental_update;
};

}  // namespace gleaner::collectors
