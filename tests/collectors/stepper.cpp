#include "tests/collectors/stepper.hpp"

#include "collectors/collections/cycle.hpp"
#include "collectors/collections/young.hpp"
#include "collectors/control/driver.hpp"
#include "collectors/control/schedule.hpp"
#include "collectors/phases/cards.hpp"

namespace gleaner::test {

using namespace collectors;
using namespace std::chrono_literals;

bool start_cycle(bool hurried) {
  bool tracking = false;
  with_quiet_heap([&] {
    runtime::options.max_pause = hurried ? Duration(2us) : Duration(1s);
    runtime::options.fault = hurried ? runtime::Fault::second_remark : runtime::Fault::none;
    tracking = cards::start_tracking() == nullptr;
    if (tracking) cycle::start("test");
  });
  return tracking;
}

bool step_cycle() {
  bool more = false;
  with_collector_lock([&] { more = schedule::work({platform::now() + 5us}); });
  return more;
}

bool step_young() {
  bool happened = false;
  with_collector_lock([&] {
    Policy policy({.max_tenuring = 2});
    happened = cycle::is_marking() && cycle::allows_young() && collect_young(policy, "test", {});
  });
  return happened;
}

bool is_precleaning() { return cycle::is_precleaning(); }

bool allocates_marked() { return (heap.new_state & slot_state::kWhite) == 0; }

}  // namespace gleaner::test
