#include "collectors/collector.hpp"

#include <array>

namespace gleaner::collectors {

void Collector::on_growth(const HeapState& heap) {
  // Waiting for a cycle that is this far behind would cost too much memory.
  if (heap.cycle_is_marking && heap.occupancy >= policy_.failure_line()) {
    policy_.after_failure(heap.mode);
    return collect_full({"concurrent mode failure"});
  }
  if (heap.young_is_possible && heap.eden_used >= eden(heap)) return collect_young(heap, "eden full");
  if (const char* cause = why_old_is_due(heap)) collect_old(heap, cause);
}

Bytes Collector::old_trigger(const HeapState& heap) const {
  if (prefers_cycle(heap)) return policy_.cycle_start();
  return is_concurrent() && heap.cycle_is_possible ? policy_.pause_start() : policy_.heap_goal();
}

const char* Collector::why_old_is_due(const HeapState& heap) const {
  if (heap.cycle_is_marking) return nullptr;
  // Old objects also die while nothing is promoted, and only a collection of the whole heap finds them.
  if (heap.young_is_possible && heap.candidates == Candidates::none &&
      heap.allocated_since_whole_heap >= policy_.patience())
    return "periodic";
  // The rest of eden will be filled before the collector is asked again.
  const Bytes rest_of_eden = heap.young_is_possible ? saturating_sub(eden(heap), heap.eden_used) : 0;
  return heap.occupancy + rest_of_eden >= old_trigger(heap) ? "occupancy" : nullptr;
}

void Collector::collect_old(const HeapState& heap, const char* cause) {
  if (!prefers_cycle(heap) || !start_cycle(cause)) collect_full({cause});
}

bool Collector::start_cheapest_cycle(const CycleRequest& request) {
  // A snapshot copies each page that is written and then faults on it again, so it is for want of write tracking.
  return collections_.start_cycle(policy_.tracked_mode(), request) || collections_.start_cycle(Mode::snapshot, request);
}

Collector& make_collector(runtime::CollectorKind kind, Collections& collections, Policy& policy) {
  constexpr std::array kInOrderOfKind{make_serial, make_parnew, make_parallel, make_cms, make_g1};
  return kInOrderOfKind[static_cast<std::size_t>(kind)](collections, policy);
}

}  // namespace gleaner::collectors
