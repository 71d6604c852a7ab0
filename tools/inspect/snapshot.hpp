// V8's .heapsnapshot format, which Chrome DevTools opens.
#pragma once

#include "tools/inspect/description.hpp"

namespace gleaner::tools::inspect {

void write_snapshot(const Capture& capture, OutputFile& file);
/// Reads one that write_snapshot() made.
Graph read_snapshot(const MappedFile& file);

}  // namespace gleaner::tools::inspect
