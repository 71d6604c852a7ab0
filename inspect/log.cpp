#include "inspect/log.hpp"

#include "collectors/phases/line.hpp"
#include "inspect/perfetto.hpp"
#include "platform/sync.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/output_path.hpp"
#include "runtime/heap/block_pool.hpp"

namespace gleaner::collectors {
namespace {

using runtime::ledger;

constinit runtime::OutputPath path;
constinit Instant process_start;
/// The stalls outside pauses that the log has told of. Under the collector lock.
constinit Duration waited_before{};

}  // namespace

void start_log() {
  process_start = platform::now();
  path.set("log", runtime::options.log);
  start_trace_file();
}

bool is_logging() { return path.is_set(); }

void log_event(const Event& event) {
  if (!path.is_set()) return;
  Line<1536> line;
  line.add("[%ss] %s (%s, %s): %s -> %s MiB, heap %s MiB",
           Decimal(to_milliseconds(event.start - process_start) / 1000, 3).text, name_of(event.kind), event.collector,
           event.cause, Decimal(event.before).text, Decimal(event.after).text,
           Decimal(runtime::block_pool::bytes_held()).text);
  if (event.kind != EventKind::skipped) line.add(", pause %s ms", Decimal(event.total_pause).text);
  if (event.predicted != Duration::zero()) line.add(", predicted %s ms", Decimal(event.predicted).text);
  const char* separator = " [";
  for (const Phase& phase : event.phases())
    line.add("%s%s %s", std::exchange(separator, ", "), phase.name, Decimal(phase.length).text);
  if (!event.phases().empty()) line.add("]");
  if (event.kind == EventKind::young || event.kind == EventKind::mixed) {
    line.add("; survivors %s MiB, promoted %s MiB, next eden %s MiB", Decimal(event.survivors).text,
             Decimal(event.promoted).text, Decimal(event.eden).text);
  }
  if (event.moved != 0) line.add("; moved %s MiB", Decimal(event.moved).text);
  // Pauses are in their own lines, so this shows only where the program was held up for notably longer.
  const Duration waited = Duration(ledger.total_stall) - Duration(ledger.total_pause);
  if (waited - waited_before >= std::chrono::milliseconds(1)) {
    line.add("; other stalls %s ms, longest stall so far %s ms", Decimal(waited - waited_before).text,
             Decimal(Duration(ledger.longest_stall)).text);
    waited_before = waited;
  }
  line.add("%s\n", event.remarks());
  path.append(line.text());
}

}  // namespace gleaner::collectors
