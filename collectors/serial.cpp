// Serial: two generations, collected by one thread while the program is stopped.
//
// A tracing collector marks every object that it can reach from the roots, which are the program's registers, stacks
// and static data. Then it sweeps: whatever is unmarked becomes free. Marking takes time for each live object, and none
// for a dead one.
//
// Most objects die young. So once the program has allocated a few megabytes, a budget called eden, a young collection
// marks only the young objects, and takes all others to be alive. Few of the young are, so the pause is short. It must
// also start from each old object that points at a young one, and finds those on the pages that the kernel reports as
// written. An object that survives a few young collections is promoted: it counts as old from then on.
//
// Dead old objects pile up until the heap reaches the size that the policy has set as its goal. A full collection then
// marks everything, and compacts the objects that may move. Its pause grows with the live heap.
//
// Collector::on_growth() chooses between the two collections, so this class only says how each is run.

#include "collectors/collector.hpp"
#include "platform/own_memory.hpp"

namespace gleaner::collectors {
namespace {

class Serial final : public Collector {
 public:
  using Collector::Collector;

  void collect_young(const HeapState& /*heap*/, const char* cause) override {
    collections_.young({"Serial", cause, Workers::one});
  }

  void collect_full(FullRequest request) override {
    request.compact = true;
    collections_.full("Serial Old", Workers::one, request);
  }
};

}  // namespace

Collector& make_serial(Collections& collections, Policy& policy) {
  return *platform::own_new<Serial>(collections, policy);
}

}  // namespace gleaner::collectors
