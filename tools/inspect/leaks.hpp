// The text of leaks=report.
#pragma once

#include "tools/inspect/capture.hpp"

namespace gleaner::tools::inspect {

std::string describe_leaks(const Capture& capture);

}  // namespace gleaner::tools::inspect
