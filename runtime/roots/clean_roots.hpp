// Write tracking for large root areas, which spares short pauses from scanning them.
//
// A page is clean if it was protected, then found to point at nothing young, and has not been written since. All
// else is listed as usual, so forgetting that a page is clean is always safe. A pointer may cross from one page
// to the next: each page is judged with its seams, and the edges of clean runs are always listed.
#pragma once

#include <span>

#include "platform/function_ref.hpp"
#include "platform/mappings.hpp"
#include "runtime/base/range_set.hpp"
#include "runtime/roots/roots.hpp"

namespace gleaner::runtime {

/// In a pause: takes note of the writes since the last one, and adds to `left_out` what `scope` need not list.
/// Gives the size of that.
Bytes leave_out_clean(RootScope scope, const platform::Mappings& mappings, RangeSet& left_out);
/// Later in that pause, while `roots` are readable. Never tracks memory in `foreign`.
void protect_clean_pages(std::span<const Root> roots, const platform::Mappings& mappings, RangeSet& foreign,
                         FunctionRef<bool(Range)> points_at_young);
/// The mechanism of plan_root_protection(). Never tracks memory in `foreign`.
void plan_protection_ahead(std::span<const Root> roots, const platform::Mappings& mappings, RangeSet& foreign);
/// In a pause that leaves nothing young, before leave_out_clean(), which takes back the pages written since.
void count_protected_as_clean();
/// In a NoStop, before the program does what fails on tracked memory. The range stays untracked until the NoStop ends.
void stop_tracking_roots(Range range);
/// Whether any area was ever tracked, which may have split it for good. Any thread may ask.
bool has_tracked_roots();

}  // namespace gleaner::runtime
