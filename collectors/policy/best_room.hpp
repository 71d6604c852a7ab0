// The rule that sizes both eden and the whole heap.
//
// If the program fills `room` bytes at `rate` between collections that each cost it `cost`, then collecting takes a
// share cost * rate / room of its time. If a share of 1 is worth `worth` bytes, the sum of the two expenses is least at
//
//   room = sqrt(cost * rate * worth).
//
// This is the square-root rule of Kirisame, Shenoy and Panchekha, "Optimal Heap Limits for Reducing Browser Memory Use"
// (OOPSLA 2022), whose system is called MemBalancer.
#pragma once

#include <cmath>

#include "collectors/policy/goals.hpp"
#include "collectors/policy/tuning.hpp"

namespace gleaner::collectors {

/// The rate at which `threads` have allocated `size` while they were `running`.
inline double measure_rate(Bytes size, Duration running, unsigned threads) {
  return std::min(in_bytes(size) / std::max(in_ns(running), 1.0), tuning::kMostBytesPerNs * threads);
}

/// A pause holds up all `threads`, so each of them adds its `worth`.
inline Bytes best_room(const Goals& goals, Duration cost, double bytes_per_ns, Bytes worth, unsigned threads) {
  const double allocated_in_one_cost = std::max(in_ns(cost), 0.0) * bytes_per_ns;
  if (goals.throughput) return from_bytes(allocated_in_one_cost * goals.time_ratio);
  return from_bytes(std::sqrt(allocated_in_one_cost * in_bytes(worth) * threads) * goals.time_ratio /
                    tuning::kUsualTimeRatio);
}

/// Memory is worth less where part of the garbage is `doomed`. That part stays until the next collection, so it takes
/// its room twice over. It is also read twice more, by a trace and by its destructors, and should stay in the cache for
/// them.
inline double discount_for_doomed(Bytes doomed, Bytes freed) {
  const double share = in_bytes(doomed) / in_bytes(std::max(doomed, freed) + 1);
  return 1 / ((1 + share) * (1 + share * tuning::kDoomedCachePrice));
}

/// The room below which a `fixed` cost in each collection would take too much of the time.
inline Bytes room_for_fixed_cost(Duration fixed, double bytes_per_ns) {
  return from_bytes(in_ns(fixed) * bytes_per_ns * (1 - tuning::kMostFixedShare) / tuning::kMostFixedShare);
}

}  // namespace gleaner::collectors
