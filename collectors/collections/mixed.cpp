#include "collectors/collections/mixed.hpp"

#include "collectors/phases/evacuator.hpp"
#include "runtime/base/ledger.hpp"

namespace gleaner::collectors {

bool collect_mixed(YoungCollection& young, Regions& regions, const YoungRequest& request, Duration budget) {
  Event& event = young.begin(EventKind::mixed, request);
  // A root that has not changed cannot point at a young object, but it can point into an old region. So all are listed.
  Pause pause(event, "mixed", runtime::RootScope::all);
  if (!young.find_roots(pause)) return false;
  young.mark(pause);
  young.update_remembered_sets(regions);

  // The old regions get the time that the young objects are expected to leave.
  CollectionSet set;
  Duration evacuating{};
  // Some calls of libc forbid moving (see evacuator.hpp), and a thread may have entered one since this pause was
  // chosen.
  if (may_move()) {
    regions.take_best(budget - young.predict_pause(), set);
    young.evacuate(pause, set);
    evacuating = event.end_phase("evacuate");
    regions.learn(set, evacuating);
    runtime::ledger.mixed_collections += 1;
  } else {
    regions.miss_turn();
  }
  young.log_regions();
  young.sweep(pause, false);

  event.predicted += set.predicted;
  event.remark("%zu old regions evacuated", set.regions);
  young.finish(evacuating);
  return true;
}

}  // namespace gleaner::collectors
