// A page of counters that `gleaner stat` reads without waking the process. It also tells tools that the runtime is
// here, and which version, before they send it anything.
#pragma once

#include "runtime/base/wire.hpp"

namespace gleaner::runtime {

/// Brings the page up to date, and makes it at the first call in each process. Takes no lock.
void publish_counters();

/// The same for allocators, which have just added `added` to the `total` of bytes allocated. Only the one that passes
/// the next step writes the page. A step is small beside the heap or beside that total, so the page stays near the
/// truth.
void publish_progress(Bytes total, Bytes added);

/// Says why a task cannot be done, or with null that it can. It dates from the first of a series of calls with a
/// reason. These two need the collector lock.
void publish_obstacle(wire::Task task, const char* reason);
/// Empty if there is none.
const char* published_obstacle(wire::Task task);

}  // namespace gleaner::runtime
