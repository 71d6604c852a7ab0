// Concurrent marking by incremental update, for CMS and G1. Everything here needs the collector lock.
//
//   protect        Every page in use is protected, so that later writes show.
//   initial mark   Pause: marks what the roots point at.
//   mark           Traces beside the program. New objects start unmarked. Young collections go on.
//   preclean       Protects the written pages and scans their marked objects again, until few are left.
//   remark         Pause: the roots and those pages. If it would overrun, the program resumes and precleaning goes on.
//
// The invariant: a marked object has been scanned since its page was last written, or is on the marker's stack, or its
// page is reported as written or has its cycle card set. A remark that runs to its end empties all of these.
//
// Then come the steps for what was not reached. If they do not fit in the same pause, they go on concurrently, new
// objects start marked, and precleaning and remark are repeated.
#pragma once

#include "collectors/phases/marker.hpp"
#include "collectors/policy/policy.hpp"

namespace gleaner::collectors::cycle {

/// The last sweep is finished, and writes are tracked.
void start(const char* cause);

enum class Progress : std::uint8_t {
  marking,
  /// whole_heap has begun its sweep.
  marked,
  /// It had to be abandoned, and the log says why.
  failed,
};
/// Works until the limit, or the end of a phase.
Progress step(Policy& policy, const Limit& limit);
/// The next collection must then be a full one, which first takes the marks off.
void abandon(const char* reason);

/// An allocator has waited for the marker. It needs no lock: a lost update only makes the cycle look cheaper.
void note_wait(Duration length);

[[nodiscard]] bool is_marking();
bool is_precleaning();
/// A pause is next, and it is for a program thread that has the embedder's permission. So a lone thread is never
/// signalled.
[[nodiscard]] bool awaits_permission();
/// Precleaning traces the young objects anyway, and the steps after remark need them to stand still.
[[nodiscard]] bool allows_young();
/// Whether the program writes pages as fast as precleaning takes them, so that it should be slowed.
[[nodiscard]] bool is_outrun();

}  // namespace gleaner::collectors::cycle
