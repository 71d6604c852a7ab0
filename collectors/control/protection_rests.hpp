// Keeps the background thread from starving the program's calls of mmap, munmap and mprotect.
//
// A change of protection holds the kernel's lock on the process's mappings as a reader, and those calls take it as
// writers. The kernel lets a new reader overtake a writer that it has just woken, for up to 4 ms. So a series of such
// changes is broken up by rests, each long enough for a sleeping thread to wake.
#pragma once

#include <utility>

#include "platform/units.hpp"

namespace gleaner::collectors {

class ProtectionRests {
 public:
  static constexpr Duration kLongestSeries = std::chrono::microseconds(400), kRest = std::chrono::microseconds(30);

  /// Gives the time to sleep before the next step.
  Duration before_step(Instant now, bool changes_protection) {
    const bool goes_on = std::exchange(is_in_series_, changes_protection) && changes_protection;
    if (goes_on && now < start_ + kLongestSeries) return {};
    start_ = now;
    return goes_on ? kRest : Duration{};
  }

 private:
  Instant start_;
  bool is_in_series_ = false;
};

}  // namespace gleaner::collectors
