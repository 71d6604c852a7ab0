// A heap profile in pprof's format: a gzipped protocol buffer, with the four sample types of Go's heap profiles.
#pragma once

#include "tools/inspect/capture.hpp"

namespace gleaner::tools::inspect {

void write_profile(const Capture& capture, OutputFile& file);

}  // namespace gleaner::tools::inspect
