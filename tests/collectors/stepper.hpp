// Drives the collector one small step at a time, so that a test can act in each window of a cycle.
#pragma once

#include "platform/units.hpp"

namespace gleaner::test {

/// With `hurried`, the first remark has no time for what was not reached, so that goes on concurrently.
[[gnu::visibility("default")]] bool start_cycle(bool hurried);
/// False once the cycle and its sweep are over.
[[gnu::visibility("default")]] bool step_cycle();
/// False in the phases that allow none.
[[gnu::visibility("default")]] bool step_young();
[[gnu::visibility("default")]] bool is_precleaning();
/// Whether the cycle is between its two remarks.
[[gnu::visibility("default")]] bool allocates_marked();
/// Makes the writes to these pages look like a device's, which the kernel does not report. False if they are not
/// tracked.
[[gnu::visibility("default")]] bool hide_writes(Range pages);

}  // namespace gleaner::test
