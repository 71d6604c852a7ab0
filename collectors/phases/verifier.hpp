// verify=on: checks a trace against a second, simple one of the whole heap, and aborts if an object would be lost.
#pragma once

#include "collectors/phases/pause.hpp"

namespace gleaner::collectors {

/// In the pause, after the trace and before its sweep. `exact` says that the trace scanned every object in this pause.
/// It checks nothing in a pause that has no roots.
void verify_trace(const Pause& pause, Trace trace, bool exact);
/// Makes the same checks in a snapshot's child, which has `roots` in place of those of the pause.
void verify_snapshot(std::span<const Range> roots);
/// After objects have moved and before the sweep: nothing reachable may point at where one was.
void verify_moves(const Pause& pause);
/// These pages were just protected, and will be scanned.
void note_protected(Range pages, std::uint32_t stamp);

}  // namespace gleaner::collectors
