// Decides what runs next, and runs it. Everything here needs the collector lock.
#pragma once

#include "collectors/collections/whole_heap.hpp"

namespace gleaner::collectors::schedule {

/// Makes the policy from the options and from what the program has allocated, if either has changed.
void configure();
/// Any thread may ask.
[[nodiscard]] bool is_configured();

/// The heap is about to grow by `upcoming` bytes. `background` says whether a thread will carry on what this starts.
void on_growth(Bytes upcoming, bool background);
/// Whether compaction may free most of the heap.
[[nodiscard]] bool is_fragmented();
/// The program has stopped allocating.
void on_idle();
/// Gives false if it had to be skipped. The sweep is finished when it returns.
bool collect_now(const FullRequest& request);
/// Abandons a cycle, and finishes the sweep.
void come_to_rest(const char* reason);

/// Goes on with a cycle, a sweep or what follows them. False when nothing is left.
bool work(const Limit& limit);
[[nodiscard]] bool has_work();

/// For allocators, which read it without the lock: how long to wait for the marker before allocating `bytes`.
Duration delay(Bytes bytes);

}  // namespace gleaner::collectors::schedule
