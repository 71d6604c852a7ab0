// The five collectors. Each is a choice among the shared phases: "serial" is one worker, not a second copy.
#pragma once

#include <array>

#include "runtime/base/options.hpp"

namespace gleaner::collectors {

struct Plan {
  /// As the log names them.
  const char* young_name;
  const char* full_name;
  /// Null if the old generation is collected only in pauses.
  const char* cycle_name;
  bool parallel_young;
  bool parallel_full;
  /// Spends memory to meet `time_ratio`.
  bool sizes_for_throughput;
  /// Follows a cycle with mixed pauses.
  bool evacuates_regions;

  [[nodiscard]] bool is_concurrent() const { return cycle_name != nullptr; }
};

/// In the order of runtime::CollectorKind.
inline constexpr std::array kPlans{
    Plan{"Serial", "Serial Old", nullptr, false, false, false, false},
    Plan{"ParNew", "Serial Old", nullptr, true, false, false, false},
    Plan{"Parallel Scavenge", "Parallel Old", nullptr, true, true, true, false},
    Plan{"ParNew", "CMS Full", "CMS", true, true, false, false},
    Plan{"G1 Young", "G1 Full", "G1", true, true, false, true},
};

inline const Plan& plan() { return kPlans[static_cast<std::size_t>(runtime::options.collector)]; }

}  // namespace gleaner::collectors
