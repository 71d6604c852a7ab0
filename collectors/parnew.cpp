// ParNew: the serial collector, with its young collections shared among threads.
//
// While the program is stopped, its processors are free to mark. The roots and the written pages are cut into tasks,
// which the workers take in turn. Each keeps the objects that it has found, and has yet to scan, on a stack of its own.
// A worker that runs out steals part of another's stack, and marking ends when all have run out: see phases/marker.hpp.
//
// Young collections are by far the most frequent, so sharing them gains the most. Full collections stay with one
// thread, as in serial.cpp.

#include "collectors/collector.hpp"
#include "platform/own_memory.hpp"

namespace gleaner::collectors {
namespace {

class ParNew final : public Collector {
 public:
  using Collector::Collector;

  void collect_young(const HeapState& /*heap*/, const char* cause) override {
    collections_.young({"ParNew", cause, Workers::all});
  }

  void collect_full(FullRequest request) override {
    request.compact = true;
    collections_.full("Serial Old", Workers::one, request);
  }
};

}  // namespace

Collector& make_parnew(Collections& collections, Policy& policy) {
  return *platform::own_new<ParNew>(collections, policy);
}

}  // namespace gleaner::collectors
