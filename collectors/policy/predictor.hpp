// Learns what something costs from measured pauses.
#pragma once

#include <cmath>

#include "platform/units.hpp"

namespace gleaner::collectors {

/// A decaying mean of the cost per unit, padded by its deviation so that most predictions are not exceeded.
class Predictor {
 public:
  constexpr explicit Predictor(Duration first_guess) : mean_ns_(static_cast<double>(first_guess.count())) {}

  void learn(double units, Duration took) {
    constexpr double kWeight = 0.2;
    const double sample = static_cast<double>(took.count()) / units;
    deviation_ns_ += kWeight * (std::abs(sample - mean_ns_) - deviation_ns_);
    mean_ns_ += kWeight * (sample - mean_ns_);
  }

  [[nodiscard]] Duration predict(double units) const {
    return Duration(static_cast<Duration::rep>(units * (mean_ns_ + deviation_ns_)));
  }

 private:
  double mean_ns_;
  double deviation_ns_ = 0;
};

}  // namespace gleaner::collectors
