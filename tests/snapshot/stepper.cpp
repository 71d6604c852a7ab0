#include "tests/snapshot/stepper.hpp"

#include "collectors/control/driver.hpp"
#include "collectors/control/scheduler.hpp"
#include "platform/threads.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::test {
namespace {

using namespace collectors;

/// Between calls the test holds off pauses, so that the background thread cannot end the cycle. A fork opens
/// the gate.
pid_t gate_held_in = 0;

void step_while(FunctionRef<bool()> wanted) {
  if (gate_held_in == platform::process_id()) static_cast<void>(scheduler.gate().release());
  while (wanted()) scheduler.work({});
  gate_held_in = scheduler.collections().cycle() != nullptr ? platform::process_id() : 0;
  if (gate_held_in != 0) static_cast<void>(scheduler.gate().hold());
}

void step_cycle_while(FunctionRef<bool(const Cycle&)> wanted) {
  step_while([&] { return scheduler.collections().cycle() != nullptr && wanted(*scheduler.collections().cycle()); });
}

bool allocates_marked() { return (heap.new_state & slot_state::kWhite) == 0; }

}  // namespace

bool start_snapshot_cycle() {
  bool has_forked = false;
  with_quiet_heap([&] {
    scheduler.collections().start_cycle(Mode::snapshot, {"CMS", "test", "remark"});
    step_cycle_while([](const Cycle&) { return !allocates_marked(); });
    has_forked = allocates_marked();
  });
  return has_forked;
}

void await_marks() {
  with_collector_lock([] { step_cycle_while([](const Cycle& cycle) { return cycle.next() != Cycle::Next::pauses; }); });
}

void hand_over() {
  with_collector_lock([] { step_cycle_while([](const Cycle&) { return true; }); });
}

void finish_collection() {
  with_collector_lock([] { step_while([] { return scheduler.has_work(); }); });
}

void wait_for_marker() {
  runtime::run_as_collector([] { scheduler.wait_for_marker(std::chrono::hours(1)); });
}

unsigned waiting_threads() { return scheduler.waiting_threads(); }

}  // namespace gleaner::test
