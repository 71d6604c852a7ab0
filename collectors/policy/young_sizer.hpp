// How large eden and the survivor space are, and at what age survivors are promoted.
#pragma once

#include "collectors/policy/goals.hpp"
#include "collectors/policy/lesser_of_two.hpp"
#include "collectors/policy/tuning.hpp"

namespace gleaner::collectors {

class YoungSizer {
 public:
  /// Takes eden's size from the options, as far as they give one.
  void set_goals(const Goals& goals);
  /// `eden` is the size that the sample's eden had.
  void learn(const Goals& goals, const YoungSample& sample, Bytes eden);
  /// Generations have been given up. Their next trial starts with a small eden, since it may well fail too.
  void start_over(const Goals& goals);

  [[nodiscard]] Bytes eden() const { return eden_; }
  [[nodiscard]] unsigned tenuring_age() const { return tenuring_age_; }
  [[nodiscard]] double bytes_per_ns() const { return bytes_per_ns_; }

 private:
  /// The parts of a pause.
  struct Costs {
    LesserOfTwo<Duration> for_roots, rescan;
    LesserOfTwo<double> ns_per_byte;
  };

  void resize_eden(const Goals& goals, const YoungSample& sample, Bytes eden);
  void choose_tenuring_age(const Goals& goals, const YoungSample& sample, Bytes eden);

  Bytes eden_ = tuning::kFirstEden;
  double bytes_per_ns_ = 0;
  Costs costs_;
  unsigned tenuring_age_ = 15;
  /// The bytes that survived their first collection in the last pause.
  Bytes last_first_age_ = 0;
};

}  // namespace gleaner::collectors
