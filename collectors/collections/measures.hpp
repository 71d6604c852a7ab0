// Two estimates that young and whole-heap collections both give the policy.
#pragma once

#include "collectors/phases/pause.hpp"
#include "collectors/policy/goals.hpp"
#include "collectors/policy/tuning.hpp"

namespace gleaner::collectors {

/// Of the threads that have allocated, counts those that can have run at the same time.
inline unsigned count_allocating(unsigned threads) { return std::clamp(threads, 1U, processors()); }

/// The roots are scanned along with what they lead to, so their time cannot be measured apart.
inline Duration time_to_scan(const Pause& pause, unsigned workers) {
  return from_ns(tuning::kRootScanNsPerByte * in_bytes(pause.root_bytes()) / workers);
}

}  // namespace gleaner::collectors
