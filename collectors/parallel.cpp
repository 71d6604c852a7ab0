// Parallel: the throughput collector. All workers share every pause, and memory is spent to make pauses rare.
//
// A collection costs about the same however much garbage has piled up, since only live objects are traced. So with
// twice the room, the program pays for half as many collections. The other collectors weigh that gain against the
// memory. This one lets eden and the heap grow until collections take no more of the time than `time_ratio` allows.
//
// Nothing runs beside the program, so it pays for no second look at what it has changed meanwhile. That suits a batch
// job, whose total time matters and whose pauses do not.

#include "collectors/collector.hpp"
#include "platform/own_memory.hpp"

namespace gleaner::collectors {
namespace {

class Parallel final : public Collector {
 public:
  using Collector::Collector;

  void amend_goals(Goals& goals, bool /*has_movable_types*/) const override { goals.throughput = true; }

  void collect_young(const HeapState& /*heap*/, const char* cause) override {
    collections_.young({"Parallel Scavenge", cause, Workers::all});
  }

  void collect_full(FullRequest request) override {
    request.compact = true;
    collections_.full("Parallel Old", Workers::all, request);
  }
};

}  // namespace

Collector& make_parallel(Collections& collections, Policy& policy) {
  return *platform::own_new<Parallel>(collections, policy);
}

}  // namespace gleaner::collectors
