// The `trace` option: Chrome trace events, for Perfetto and `gleaner report`.
//
// The file is complete JSON after each collection, so it can be read while the program runs, or after it was killed.
#pragma once

#include "collectors/phases/event.hpp"

namespace gleaner::collectors {

/// Runs at start-up. Replaces the file, unless the process that began it still runs: then they share it.
void start_trace_file();
/// These two run as the collector.
void trace_event(const Event& event);
void end_trace_file();

}  // namespace gleaner::collectors
