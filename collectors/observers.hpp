// What the collectors tell those who watch them. inspect/ defines these: it writes the log, the trace and the dumps.
#pragma once

#include "collectors/phases/event.hpp"

namespace gleaner::collectors::observers {

/// Runs once at start-up, so that relative paths and the times in the log count from then.
void on_start();
/// Whether anybody reads the remarks of an event, some of which take time to make.
bool want_remarks();
/// A collection has ended, or was skipped. The caller holds the collector lock.
void on_event(const Event& event);
/// An allocation is about to fail. `hopeless` says that it could never have fitted. The caller is outside any NoStop.
void on_out_of_memory(bool hopeless);

}  // namespace gleaner::collectors::observers
