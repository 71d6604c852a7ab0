// How large the heap may grow before the whole of it is collected again.
#pragma once

#include "collectors/policy/goals.hpp"
#include "collectors/policy/lesser_of_two.hpp"
#include "collectors/policy/tuning.hpp"

namespace gleaner::collectors {

class HeapSizer {
 public:
  /// `cost` is what the collection cost the program, apart from the work on the dead, which more room would not lessen.
  void learn(const WholeSample& sample, Duration cost);
  /// A pause of either kind has spent this long on the roots alone.
  void note_fixed(Duration fixed);
  /// Until a collection of the whole heap has found garbage, its dead objects are taken to cost what young ones do.
  void guess_cost_of_dead(const YoungSample& sample);
  /// From now on the heap grows at about this rate, since young collections have been given up.
  void expect_growth(double bytes_per_ns) { growth_per_ns_ = std::max(growth_per_ns_, bytes_per_ns); }
  void expect_roots(Bytes size) { root_bytes_ = std::max(root_bytes_, size); }

  /// The room above the live bytes that best_room.hpp asks for, within its bounds.
  [[nodiscard]] Bytes room(const Goals& goals) const { return room_at(goals, growth_per_ns_); }
  /// The same if the heap grew at another rate.
  [[nodiscard]] Bytes room_at(const Goals& goals, double bytes_per_ns) const;
  [[nodiscard]] Bytes most_room(const Goals& goals) const;
  /// All that a lean heap may hold above its live bytes, eden included, if the program allocates at this rate.
  [[nodiscard]] Bytes lean_room(const Goals& goals, double bytes_per_ns) const;

  /// What the last collection left in use, and the part of that which waits for destructors.
  [[nodiscard]] Bytes kept() const { return live_ + doomed_; }
  [[nodiscard]] Bytes doomed() const { return doomed_; }
  /// What a cycle kept only for being new, which is called floating garbage.
  [[nodiscard]] Bytes floating() const { return live_ - lasting_; }
  /// Whether the last collection found the heap much larger than it has ever been, with little garbage.
  [[nodiscard]] bool is_building() const { return is_building_; }

  /// The number of collections in a row that found the live bytes neither much lower nor being built up.
  [[nodiscard]] unsigned unchanged() const { return unchanged_; }

  /// What a collection costs the program, apart from the work on the dead.
  [[nodiscard]] Duration cost() const { return std::max(cost_, fixed() + marking()); }
  /// How long one pause would take to mark the live bytes.
  [[nodiscard]] Duration marking() const { return from_ns(marking_ns_per_byte_ * in_bytes(lasting_)); }
  /// The same for the roots, if all of them had to be read.
  [[nodiscard]] Duration marking_roots() const { return from_ns(marking_ns_per_byte_ * in_bytes(root_bytes_)); }
  /// The part of a pause that depends on the roots alone.
  [[nodiscard]] Duration fixed() const { return fixed_; }
  /// How long a full pause would take once the heap has grown by this much, and the converse.
  [[nodiscard]] Duration predict_pause(Bytes growth) const;
  [[nodiscard]] Bytes growth_within(Duration pause) const;
  /// The part of that pause which goes into dead objects.
  [[nodiscard]] Duration predict_for_dead(Bytes growth) const;

 private:
  Bytes live_ = 0, doomed_ = 0, lasting_ = 0, most_live_ = 0, root_bytes_ = 0;
  bool is_growing_ = true, is_building_ = true;
  double discount_ = 1;
  unsigned threads_ = 1;
  double growth_per_ns_ = 0;
  LesserOfTwo<double> marking_ns_per_byte_{tuning::kFirstMarkingNsPerByte}, dead_ns_per_byte_;
  LesserOfTwo<Duration> fixed_;
  Duration cost_{};
  Duration calm_fixed_{};
  /// The number of collections in a row that freed next to nothing.
  unsigned fruitless_ = 0;
  unsigned unchanged_ = 0;
};

}  // namespace gleaner::collectors
