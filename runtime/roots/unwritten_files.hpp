// Large private mappings of files that hold no written page and cannot be written.
//
// Asking the kernel which pages of a mapping were written takes about 5 ms for each GiB that the program has read. Such
// a mapping can gain a written page only through mprotect or mremap, so it is asked about once, and again after those.
#pragma once

#include "platform/mappings.hpp"
#include "runtime/base/range_set.hpp"

namespace gleaner::runtime::unwritten_files {

/// The program's calls of mprotect and mremap reach the two functions below. Until then every mapping is asked about.
void enable();
/// Before the program changes the protection of `range`, in either direction. Any thread may call it.
void forget(Range range);
/// In the NoStop in which the program moves a mapping, which may land anywhere.
void forget_all();

/// In a pause: adds to `left_out` the mappings that are still known to be unwritten.
void leave_out(const platform::Mappings& mappings, RangeSet& left_out);
/// Later in that pause. `written` has every written page that is not in `left_out`.
void record(const platform::Mappings& mappings, RangeSet& left_out, RangeSet& written);

}  // namespace gleaner::runtime::unwritten_files
