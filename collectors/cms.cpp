// CMS, or concurrent mark-sweep: the old generation is marked and swept while the program runs. It is the default.
//
// A full pause grows with the live heap. A concurrent cycle stops the program only briefly, at its start and its end,
// and a background thread marks in between. The danger is that the program moves a pointer from an object that the
// marker has yet to scan into one that it has finished, so that the marker never sees it. There are two remedies:
//
// - Incremental update scans again each page that the program has written: see collections/incremental_cycle.hpp.
// - A snapshot lets the marker work on a frozen copy of the heap. What was unreachable then is unreachable for ever:
//   see collections/snapshot_cycle.hpp.
//
// The program goes on allocating during a cycle, so the cycle must start before the heap is at its goal. If it falls
// behind, allocators are slowed. If the heap still grows too far, the cycle is given up for a full pause, which is
// called a concurrent mode failure. Collector::on_growth() makes these choices.
//
// A cycle moves nothing, so holes stay where objects died. Only full pauses compact.

#include "collectors/collector.hpp"
#include "platform/own_memory.hpp"

namespace gleaner::collectors {
namespace {

class Cms final : public Collector {
 public:
  using Collector::Collector;

  void collect_young(const HeapState& /*heap*/, const char* cause) override {
    collections_.young({"ParNew", cause, Workers::all});
  }

  /// A small heap is marked in less time than a cycle would cost, so the policy may still choose a pause.
  [[nodiscard]] bool is_concurrent() const override { return true; }

  bool start_cycle(const char* cause) override { return start_cheapest_cycle({"CMS", cause, "remark"}); }

  /// Compaction lengthens the pause, so the option `compact_every` lets some pauses go without it.
  void collect_full(FullRequest request) override {
    request.compact |= uncompacted_in_a_row_ >= policy_.goals().compact_every;
    uncompacted_in_a_row_ = request.compact ? 0 : uncompacted_in_a_row_ + 1;
    collections_.full("CMS Full", Workers::all, request);
  }

 private:
  unsigned uncompacted_in_a_row_ = 0;
};

}  // namespace

Collector& make_cms(Collections& collections, Policy& policy) { return *platform::own_new<Cms>(collections, policy); }

}  // namespace gleaner::collectors
