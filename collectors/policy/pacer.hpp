// When a cycle must start, and how allocators are slowed if it falls behind.
#pragma once

#include "collectors/policy/goals.hpp"
#include "collectors/policy/tuning.hpp"

namespace gleaner::collectors {

/// The waits during one cycle. They rise from nothing at `start`, steeply enough for the cycle to end within `ramp`.
struct Pacing {
  Bytes start = 0, ramp = 1;
  /// How long the cycle is expected to take.
  Duration cycle{};
  Duration longest_wait{};
  /// How long the full pause would be that the cycle is there to avoid.
  Duration full_pause{};

  /// How long a thread waits before it allocates `bytes`. The `threads` that are waiting share one rate.
  [[nodiscard]] Duration delay(Bytes occupancy, Bytes bytes, unsigned threads) const {
    const double behind = in_bytes(saturating_sub(occupancy, start)) / in_bytes(ramp);
    const double ns_per_byte = behind * tuning::kPacingStrength * in_ns(cycle) / in_bytes(ramp);
    // A large object takes the program long to fill, so it may wait in proportion, though not longer than that pause.
    const double in_proportion = in_ns(longest_wait) * in_bytes(bytes) / in_bytes(2_MiB);
    const double most = std::max(in_ns(longest_wait), std::min(in_proportion, in_ns(full_pause)));
    return from_ns(std::min(ns_per_byte * in_bytes(bytes) * threads, most));
  }
};

class Pacer {
 public:
  void learn(const WholeSample& sample) {
    // A rise is followed at once, and a fall slowly, since a cycle that starts late makes the program wait.
    runway_ = std::max(scaled(sample.growth, tuning::kRunwayMargin), runway_ - runway_ / 4);
    is_crowded_ = sample.crowding > 0;
    if (sample.mode != Mode::pause && sample.before >= tuning::kLeastMeasured)
      ns_per_byte_ = in_ns(sample.length) / in_bytes(sample.before);
  }

  /// By how much the heap is expected to grow during a cycle.
  [[nodiscard]] Bytes runway() const { return runway_; }
  /// Whether the program leaves the marker no processor. It then loses little by waiting.
  [[nodiscard]] bool is_crowded() const { return is_crowded_; }
  [[nodiscard]] Duration predict_cycle(Bytes occupancy) const { return from_ns(ns_per_byte_ * in_bytes(occupancy)); }

 private:
  Bytes runway_ = 0;
  bool is_crowded_ = false;
  /// A cycle's length, over the bytes in use at its start. It has fewer workers than a pause.
  double ns_per_byte_ = 2 * tuning::kFirstMarkingNsPerByte;
};

}  // namespace gleaner::collectors
