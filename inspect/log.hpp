// The `log` option: one line per collection.
#pragma once

#include "collectors/phases/event.hpp"

namespace gleaner::collectors {

/// Runs at start-up, so that a relative path and the times in the log count from then.
void start_log();
bool is_logging();
void log_event(const Event& event);

}  // namespace gleaner::collectors
