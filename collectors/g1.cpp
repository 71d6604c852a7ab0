// G1, or garbage first: CMS, followed by compaction in small steps that each fit the pause goal.
//
// A sweep leaves holes among the survivors. To give that memory back, the survivors must be moved, or evacuated, and
// every pointer to them rewritten. That needs a pause, so G1 cuts the heap into regions and empties the sparse blocks
// of a few at a time, starting with those that free the most memory for the work. It goes round these stages:
//
// 1. Young pauses run as in parnew.cpp, until the heap nears its goal.
// 2. A concurrent cycle marks and sweeps the whole heap, as in cms.cpp. Now the free space in each region is known.
// 3. The regions with much free space become candidates. A concurrent pass lists the words that point into each, which
//    is its remembered set. With that list, a pause can move a region's objects without searching the whole heap.
// 4. Each young pause is now a mixed pause: it also evacuates the best candidate, and as many more as are predicted to
//    fit well within the pause goal. When none is left, G1 is back at stage 1. A new cycle or a full pause discards the
//    rest, and so do many pauses in a row in which nothing may move.
//
// phases/regions.hpp chooses and ranks the candidates, and collections/mixed.hpp runs a mixed pause. Only objects whose
// types declare their pointers with `gc_fields` can move. A program that has none never gets past stage 2.

#include "collectors/collector.hpp"
#include "platform/own_memory.hpp"

namespace gleaner::collectors {
namespace {

class G1 final : public Collector {
 public:
  using Collector::Collector;

  /// Stages 1 and 4.
  void collect_young(const HeapState& heap, const char* cause) override {
    if (heap.candidates != Candidates::ready || !heap.may_move)
      return collections_.young({.name = "G1 Young", .cause = cause, .workers = Workers::all, .logs_regions = true});
    // Predictions err, so a mixed pause aims below the goal.
    collections_.mixed({.name = "G1 Mixed", .cause = cause, .workers = Workers::all, .logs_regions = true},
                       policy_.goals().max_pause * 2 / 3);
  }

  /// Stage 2, and what happens if the program outruns it, are as in cms.cpp.
  [[nodiscard]] bool is_concurrent() const override { return true; }

  /// Candidates come only from a cycle, so where objects may move, even a small heap gets one.
  [[nodiscard]] bool prefers_cycle(const HeapState& heap) const override {
    return policy_.prefers_cycle(heap) || (heap.cycle_is_possible && heap.may_move);
  }

  bool start_cycle(const char* cause) override { return start_cheapest_cycle({"G1", cause, "final mark"}); }

  /// Stage 3. Mixed pauses are young pauses, so without those there is no use in candidates.
  void on_cycle_end(const HeapState& heap) override {
    if (heap.young_is_possible && heap.may_move) collections_.choose_candidates();
  }

  /// During stage 4 eden is small, so that pauses come often, and have most of their time for old regions.
  [[nodiscard]] Bytes eden(const HeapState& heap) const override {
    constexpr Bytes kSmallestMixedEden = 1_MiB;
    const Bytes usual = policy_.eden();
    return heap.candidates == Candidates::ready ? std::min(usual, std::max(usual / 4, kSmallestMixedEden)) : usual;
  }

  /// A new cycle would discard the candidates, so it waits for as long as the heap is under its goal.
  [[nodiscard]] Bytes old_trigger(const HeapState& heap) const override {
    return heap.candidates != Candidates::none ? policy_.heap_goal() : Collector::old_trigger(heap);
  }

  /// The policy gives up young collections that do not pay, but G1 needs them for stage 4.
  void amend_goals(Goals& goals, bool has_movable_types) const override { goals.needs_generations = has_movable_types; }

  /// The last resort, and what collect() asks for: marks and compacts the whole heap in one pause.
  void collect_full(FullRequest request) override {
    request.compact = true;
    collections_.full("G1 Full", Workers::all, request);
  }
};

}  // namespace

Collector& make_g1(Collections& collections, Policy& policy) { return *platform::own_new<G1>(collections, policy); }

}  // namespace gleaner::collectors
