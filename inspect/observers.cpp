#include "collectors/observers.hpp"

#include "inspect/log.hpp"
#include "inspect/occasions.hpp"
#include "inspect/perfetto.hpp"

namespace gleaner::collectors::observers {

void on_start() {
  start_log();
  prepare_outputs();
}

bool want_remarks() { return is_logging(); }

void on_event(const Event& event) {
  if (event.kind != EventKind::inspection) log_event(event);
  trace_event(event);
}

void on_out_of_memory(bool hopeless) { dump_on_oom(hopeless); }

}  // namespace gleaner::collectors::observers
