// A full collection marks the whole heap in one pause. The sweep follows lazily, unless the pause also compacts.
#pragma once

#include "collectors/collections.hpp"
#include "collectors/collections/whole_heap.hpp"

namespace gleaner::collectors {

/// The caller holds the collector lock, no cycle is under way, and the last sweep is finished. Gives false if the
/// collection had to be skipped.
bool collect_full(WholeHeap& whole_heap, const char* name, unsigned workers, const FullRequest& request);

}  // namespace gleaner::collectors
