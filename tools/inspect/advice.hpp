// What a trace suggests doing, in plain words.
#pragma once

#include "tools/inspect/history.hpp"

namespace gleaner::tools::inspect {

struct Advice {
  bool is_warning;
  std::string finding;
  std::string detail;
};

/// Gravest first, and never empty.
std::vector<Advice> advise(const History& history);

}  // namespace gleaner::tools::inspect
