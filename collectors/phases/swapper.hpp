// Moves lost malloc blocks out of memory, under leaks=swap. It is the last part of a whole-heap sweep, so allocators
// that outrun it take their turn at it.
//
// It works in batches, each under the collector lock, which keeps forks and changes to the heap's mappings away:
//
//   write    Beside the program: copies blocks that the sweep found ready to the swap file.
//   switch   Pause: maps the file over those that are still the same as their copies, and that no system call or device
//            is known to be using. platform::PageHolder saves what the kernel writes to them all the same.
//
// So whether a block is really lost matters only for speed.
#pragma once

#include "collectors/phases/event.hpp"
#include "collectors/phases/marker.hpp"
#include "collectors/policy/policy.hpp"

namespace gleaner::collectors::swapper {

/// Goes on with the blocks of the sweep that has just finished. False if the limit came first.
/// Needs the collector lock, as does the next.
bool work(Event& event, const Limit& limit);
/// After that: corrects the sample, in which the sweep counted lost blocks as live. Gives the bytes that were reached.
Bytes amend(WholeSample& sample);

/// Makes a system call of the program's that changes how `pages` of the heap are mapped, and gives its result. The call
/// finds anonymous memory there, and nothing is swapped on the strength of how they were mapped before.
long change_mapping(Range pages, FunctionRef<long()> call);

}  // namespace gleaner::collectors::swapper
