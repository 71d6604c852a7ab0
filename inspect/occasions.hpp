// The occasions on which the heap is captured: a tool attaches, memory runs out, or the program exits.
//
// For the last two, the runtime runs the gleaner command of its own installation on the capture. So symbol tables, the
// demangler and the file formats stay out of the program, whose heap may be full.
#pragma once

namespace gleaner::collectors {

/// Runs at start-up, so that relative paths count from then.
void prepare_outputs();
/// Takes up a new `dump_on_oom`. It needs the collector lock.
void prepare_dump();
/// An allocation is about to fail. `hopeless` says that it could never have fitted. Call it outside any NoStop.
void dump_on_oom(bool hopeless);

}  // namespace gleaner::collectors
