// Concurrent marking of a forked snapshot.
#pragma once

#include "collectors/collections/cycle.hpp"

namespace gleaner::collectors {

class SnapshotCycle final : public Cycle {
 public:
  constexpr explicit SnapshotCycle(WholeHeap& /*whole_heap*/) {}

  const char* obstacle() override { return "snapshots are not built yet"; }
  void start(const CycleRequest& /*request*/) override {}
  Outcome step(const Limit& /*limit*/, bool /*allocators_wait*/) override { return {.failure = obstacle()}; }
  bool abandon() override { return false; }

  [[nodiscard]] Next next() const override { return Next::pauses; }
  [[nodiscard]] bool allows_young() const override { return false; }
};

}  // namespace gleaner::collectors
