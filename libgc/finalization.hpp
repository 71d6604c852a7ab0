// A guest's finalizers and disappearing links, settled in each pause that ends a trace, young ones included.
//
// The program reads its links as plain memory, so they are cleared before it resumes. The order is:
// 1. Brief links to unreached objects clear, which may cut cycles among objects with finalizers.
// 2. Each unreached object with an ordered finalizer marks what it reaches.
// 3. Those that are still unreached are queued, and marked along with all that they reach.
// 4. Lasting links to what is still unreached clear, and links that lie in dead objects are forgotten.
//
// Nothing here has any effect without a guest.
#pragma once

#include "collectors/phases/marker.hpp"

namespace gleaner::libgc::finalization {

using namespace collectors;

/// Before the roots are scanned. Programs keep undisguised links in malloc memory, trusting that no collector looks
/// there, so these are nulled for the length of the trace. A concurrent one is only told of them.
void hide_links(Trace trace, bool concurrent);
/// Before the world resumes, if process() was not reached.
void restore_links();
/// Whether there are links that only a trace within one pause can clear.
[[nodiscard]] bool needs_one_pause();

/// Everything else is marked, and nothing is swept yet.
void process(Marker& marker, unsigned workers);

}  // namespace gleaner::libgc::finalization
