#include "tests/collectors/stepper.hpp"

#include "collectors/control/driver.hpp"
#include "collectors/control/scheduler.hpp"
#include "platform/write_tracker.hpp"

namespace gleaner::test {

using namespace collectors;
using namespace std::chrono_literals;

bool start_cycle(bool hurried) {
  bool tracking = false;
  with_quiet_heap([&] {
    runtime::options.max_pause = hurried ? Duration(2us) : Duration(1s);
    runtime::options.fault = hurried ? runtime::Fault::second_remark : runtime::Fault::none;
    runtime::options.max_tenuring = 2;
    scheduler.configure(true);
    tracking = scheduler.collections().start_cycle(Mode::incremental_update, {"CMS", "test", "remark"});
  });
  return tracking;
}

bool step_cycle() {
  bool more = false;
  with_collector_lock([&] { more = scheduler.work({platform::now() + 5us}); });
  return more;
}

bool step_young() {
  bool happened = false;
  with_collector_lock([&] {
    const HeapState state = scheduler.collections().state();
    const std::uint64_t before = runtime::ledger.young_collections;
    if (state.cycle_is_marking && state.young_is_possible)
      scheduler.collections().young({"ParNew", "test", Workers::all});
    happened = runtime::ledger.young_collections != before;
  });
  return happened;
}

bool is_precleaning() {
  const Cycle* cycle = scheduler.collections().cycle();
  return cycle != nullptr && static_cast<const IncrementalCycle*>(cycle)->is_precleaning();
}

bool allocates_marked() { return (heap.new_state & slot_state::kWhite) == 0; }

bool hide_writes(Range pages) {
  return platform::write_tracker::written(pages, true, [](Range /*run*/) {});
}

}  // namespace gleaner::test
