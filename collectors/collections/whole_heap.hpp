// What every whole-heap collection shares, and the one that happens in a single pause. All need the collector lock.
#pragma once

#include "collectors/phases/unreached.hpp"
#include "collectors/policy/policy.hpp"
#include "runtime/heap/sweep.hpp"

namespace gleaner::collectors {

/// The whole-heap collection that is under way, from its first pause to the end of its sweep.
struct WholeHeap {
  Marker marker{Trace::whole};
  Unreached unreached{marker, Trace::whole};
  Event event;
  /// Filled in as it goes.
  WholeSample sample{};
  Instant last_end;
  bool sweeping = false;
  /// An abandoned cycle has left marks.
  bool must_unmark = false;

  /// In the last pause, with everything marked. Starts the lazy sweep.
  void end_trace(const Pause& pause, Policy& policy, bool exact);
  /// Sweeps on, and at the end tells the policy and the log. False if the limit came first.
  bool sweep(Policy& policy, const Limit& limit);
};
extern constinit WholeHeap whole_heap;

struct FullRequest {
  const char* cause;
  bool compact = false;
  bool clear_soft = false;
};
/// Marks in one pause. No cycle is under way, and the last sweep is finished. False if it had to be skipped.
bool collect_full(Policy& policy, const FullRequest& request);

}  // namespace gleaner::collectors
