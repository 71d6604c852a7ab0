// A page of counters that `gleaner stat` reads without waking the process. It also tells tools that the runtime is
// here, and which version, before they send it anything.
#pragma once

namespace gleaner::runtime {

/// Brings the page up to date, and makes it at the first call in each process. Takes no lock.
void publish_counters();

}  // namespace gleaner::runtime
