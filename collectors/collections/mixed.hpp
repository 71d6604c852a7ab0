// G1's mixed pause: a young collection that also evacuates some old regions.
//
// It does not mark the old regions. The last cycle's sweep has freed what was dead in them, so whatever is still in use
// there is taken to be alive, and is moved. Every pointer to such an object lies in a root, in a young survivor, on a
// page whose young card is set, or in a word of the region's remembered set.
#pragma once

#include "collectors/collections/young.hpp"

namespace gleaner::collectors {

/// The candidates are ready, and the caller holds the collector lock. Gives false if there was no collection.
bool collect_mixed(YoungCollection& young, Regions& regions, const YoungRequest& request, Duration budget);

}  // namespace gleaner::collectors
