// Prints the closing line that `summary=on` asks for.
#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstdio>

#include "gleaner/control.hpp"
#include "platform/error_stream.hpp"
#include "platform/threads.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/options.hpp"

namespace gleaner::runtime {
namespace {

/// This process prints the summary. A forked child shares its parent's counters, and stays silent.
constinit pid_t summarised_process = 0;

[[gnu::constructor]] void prepare_summary() {
  stats();  // Starts the runtime, which reads the options.
  if (!options.summary) return;
  summarised_process = platform::process_id();
  platform::save_error_stream();
}

[[gnu::destructor]] void print_summary() {
  if (summarised_process == 0 || summarised_process != platform::process_id()) return;
  const statistics totals = stats();
  char line[320];
  const int length = std::snprintf(
      line, sizeof line,
      "gleaner: %.40s (%d): %" PRIu64
      " collections, %.1f MiB reclaimed, %.1f MiB swapped, heap %.1f MiB, paused %.1f ms (longest %.1f ms)\n",
      program_invocation_short_name, summarised_process,
      totals.young_collections + totals.concurrent_cycles + totals.full_collections,
      to_mebibytes(totals.reclaimed_bytes), to_mebibytes(ledger.swapped_bytes), to_mebibytes(totals.heap_bytes),
      to_milliseconds(totals.total_pause), to_milliseconds(totals.longest_pause));
  platform::write_to_saved_error_stream({line, std::clamp<std::size_t>(length, 0, sizeof line - 1)});
}

}  // namespace
}  // namespace gleaner::runtime
