// What full collections and concurrent cycles share. Callers hold the collector lock.
#pragma once

#include "collectors/phases/unreached.hpp"
#include "collectors/policy/policy.hpp"
#include "runtime/heap/sweep.hpp"

namespace gleaner::collectors {

/// The whole-heap collection that is under way, from its first pause to the end of its sweep.
struct WholeHeap {
  constexpr explicit WholeHeap(Policy& policy) : policy(policy) {}

  /// Starts the record of a collection.
  Event& begin(EventKind kind, const char* name, const char* cause);
  /// Runs in the last pause, with everything marked, and starts the lazy sweep. `exact` says that the world has been
  /// stopped throughout, so that the verifier may also object to garbage that is marked.
  void end_trace(const Pause& pause, bool exact);
  /// Later in that pause, if young collections follow. The first of them would otherwise scan the whole heap.
  void protect_for_young();
  /// Sweeps on, and at the end tells the policy and the log. Gives false if more is left.
  bool sweep(const Limit& limit);
  /// Whether all that is left of the sweep is to move leaks to the swap file.
  [[nodiscard]] bool is_swapping() const {
    return sweeping && is_swept && runtime::options.leaks == runtime::LeakPolicy::swap;
  }

  Policy& policy;
  Marker marker{Trace::whole};
  Unreached unreached{marker, Trace::whole};
  Event event;
  /// The collection fills this in as it goes.
  WholeSample sample{};
  /// The time for which allocators have waited for a cycle. They add to it without a lock, since a lost update only
  /// makes the cycle look cheaper.
  runtime::Relaxed<Duration> waited;
  Instant last_end;
  Bytes allocated_at_start = 0;
  /// The first is true until the policy has been told. The second is true once every block has been swept.
  bool sweeping = false, is_swept = false;
  /// An abandoned cycle has left marks.
  bool must_unmark = false;
};

}  // namespace gleaner::collectors
