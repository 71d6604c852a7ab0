// What the five collectors have in common. Each of them decides when to run which of the shared collections.
//
// Read serial.cpp first, then parnew.cpp, parallel.cpp, cms.cpp and g1.cpp: each adds one idea to the one before.
// control/scheduler.hpp calls them, with the collector lock held, and the policy tells them how large things may grow.
#pragma once

#include "collectors/collections.hpp"
#include "collectors/policy/policy.hpp"
#include "runtime/base/options.hpp"

namespace gleaner::collectors {

class Collector {
 public:
  Collector(Collections& collections, Policy& policy) : collections_(collections), policy_(policy) {}

  /// An allocation has taken the heap to eden() or to old_trigger(). This starts at most one collection, since the
  /// program would feel two pauses in a row as one. If a second is due, the scheduler calls again soon.
  void on_growth(const HeapState& heap);

  virtual void collect_young(const HeapState& heap, const char* cause) = 0;
  /// Collects the whole heap in one pause.
  virtual void collect_full(FullRequest request) = 0;
  /// Starts to collect the whole heap beside the program. Gives false if it cannot.
  virtual bool start_cycle(const char* /*cause*/) { return false; }
  /// A cycle has marked the heap, and the sweep after it has ended.
  virtual void on_cycle_end(const HeapState& /*heap*/) {}

  /// Whether this collector has cycles at all. If so, it keeps its full pauses short.
  [[nodiscard]] virtual bool is_concurrent() const { return false; }
  /// Whether the whole heap's next collection should be a cycle.
  [[nodiscard]] virtual bool prefers_cycle(const HeapState& heap) const {
    return is_concurrent() && policy_.prefers_cycle(heap);
  }
  /// A young collection is due once this much has been allocated since the last collection.
  [[nodiscard]] virtual Bytes eden(const HeapState& /*heap*/) const { return policy_.eden(); }
  /// A collection of the whole heap is due at this occupancy.
  [[nodiscard]] virtual Bytes old_trigger(const HeapState& heap) const;
  /// Adds what this collector asks of the policy to what the options ask.
  virtual void amend_goals(Goals& /*goals*/, bool /*has_movable_types*/) const {}

  /// Collects the whole heap: by a cycle if this collector prefers one and can start it, and otherwise in a pause.
  void collect_old(const HeapState& heap, const char* cause);
  /// Null, or the cause for which the whole heap should be collected now.
  [[nodiscard]] const char* why_old_is_due(const HeapState& heap) const;

 protected:
  ~Collector() = default;

  /// Starts the kind of cycle that the policy expects to cost least, of those that can run here.
  bool start_cheapest_cycle(const CycleRequest& request);

  Collections& collections_;
  Policy& policy_;
};

/// Each makes a collector that is never destroyed.
Collector& make_serial(Collections& collections, Policy& policy);
Collector& make_parnew(Collections& collections, Policy& policy);
Collector& make_parallel(Collections& collections, Policy& policy);
Collector& make_cms(Collections& collections, Policy& policy);
Collector& make_g1(Collections& collections, Policy& policy);
Collector& make_collector(runtime::CollectorKind kind, Collections& collections, Policy& policy);

}  // namespace gleaner::collectors
