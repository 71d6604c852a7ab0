#include "runtime/base/option_table.hpp"

#include <array>
#include <type_traits>

namespace gleaner::runtime {
namespace {

using enum OptionKind;
using namespace std::chrono_literals;

constexpr Bytes kLargestSize = 65536_GiB;

/// Completes `spec` with access to its member of Options.
template <auto Member>
constexpr OptionSpec row(OptionSpec spec, std::string_view why_fixed = {}) {
  spec.why_fixed = why_fixed;
  using Value = std::remove_reference_t<decltype(Options{}.*Member)>;
  if constexpr (std::is_same_v<Value, PathOption>) {
    spec.path = Member;
  } else {
    spec.store = [](Options& into, std::uint64_t value) { into.*Member = static_cast<Value>(value); };
    spec.load = [](const Options& from) {
      if constexpr (std::is_same_v<Value, Duration>) {
        return static_cast<std::uint64_t>((from.*Member).count());
      } else {
        return static_cast<std::uint64_t>(from.*Member);
      }
    };
  }
  return spec;
}

constexpr OptionSpec choice_of(std::string_view name, std::string_view choices, std::string_view help,
                               std::string_view counterpart = {}) {
  return {.name = name, .kind = choice, .help = help, .counterpart = counterpart, .choices = choices};
}

// These are the reasons for which an option cannot change once the program runs.
constexpr std::string_view kLeaks = "the handling of leaks is set up before the first malloc";
constexpr std::string_view kRecords = "it keeps records from the first allocation on";
constexpr std::string_view kAtLoad = "it takes effect as the library loads";

// clang-format off
constexpr std::array kTable{
    row<&Options::collector>(choice_of("collector", "serial|parnew|parallel|cms|g1",
        "Which pairing of young and old collector runs", "Use...GC")),
    row<&Options::min_heap>({"min_heap", size,
        "The heap may reach this size before it is collected", "Xms", 1_MiB, kLargestSize, "auto"}),
    row<&Options::max_heap>({"max_heap", size,
        "The heap's limit; auto is what the cgroup or machine allows", "Xmx", 1_MiB, kLargestSize, "auto"}),
    row<&Options::young_size>({"young_size", size,
        "Size of the young generation", "Xmn", 64_KiB, kLargestSize, "auto"}),
    row<&Options::survivor_ratio>({"survivor_ratio", count,
        "Size of Eden over that of one survivor space", "SurvivorRatio", 1, 1000}),
    row<&Options::max_tenuring>({"max_tenuring", count,
        "Young collections that an object survives before it is old, at most; 15 acts as 14", "MaxTenuringThreshold", 0, 15}),
    row<&Options::pretenure_size>({"pretenure_size", size,
        "Objects of this size or more are born old", "PretenureSizeThreshold", 1_KiB, kLargestSize}),
    row<&Options::workers>({"workers", count,
        "Threads that work in a pause", "ParallelGCThreads", 1, 64, "auto"}),
    row<&Options::concurrent_workers>({"concurrent_workers", count,
        "Threads that work between pauses", "ParallelCMSThreads", 1, 64, "auto"}),
    row<&Options::max_pause>({"max_pause", duration,
        "Goal for the length of a pause; auto is 5ms",
        "MaxGCPauseMillis", Duration(10us).count(), Duration(60s).count(), "auto"}),
    row<&Options::time_ratio>({"time_ratio", count,
        "Goal for the program's time over the collector's", "GCTimeRatio", 1, 1000}),
    row<&Options::adaptive>({"adaptive", toggle,
        "Resize the generations to meet the goals", "UseAdaptiveSizePolicy"}),
    row<&Options::start_occupancy>({"start_occupancy", percent,
        "How full the heap is when a concurrent cycle starts", "CMSInitiatingOccupancyFraction", 1, 100, "auto"}),
    row<&Options::compact_every>({"compact_every", count,
        "Full collections between compactions, under cms", "CMSFullGCsBeforeCompaction", 0, 1'000'000}),
    row<&Options::leaks>(choice_of("leaks", "auto|reclaim|keep|report|swap",
        "Unreachable malloc blocks; auto is swap when preloaded and keep when linked; swap moves them to a file, from "
        "which they come back if touched; report keeps them and lists them at exit"), kLeaks),
    row<&Options::fail_on_leaks>({"fail_on_leaks", toggle,
        "Exit with a failure status if there are leaks; implies leaks=report"}, kLeaks),
    row<&Options::suppressions>({"suppressions", path, "Leaks to leave out of leaks=report, in LeakSanitizer's format"}, kLeaks),
    row<&Options::quarantine>({"quarantine", count,
        "Collections for which a leak is kept intact before reuse", "", 0, 7}, kLeaks),
    row<&Options::swap_dir>({"swap_dir", path,
        "Folder on a local disk for the file of leaks=swap; with none, the first of /var/tmp, $TMPDIR and /tmp that will do"}, kLeaks),
    row<&Options::swap_limit>({"swap_limit", size,
        "The most disk space for that file; auto is a quarter of what is free", "", 1_MiB, kLargestSize, "auto"}, kLeaks),
    row<&Options::swap_after>({"swap_after", size,
        "Nothing is written to that file until this much has leaked", "", 64_KiB, kLargestSize}, kLeaks),
    row<&Options::destructors>(choice_of("destructors", "thread|manual",
        "Where destructors run: on their own thread, or in run_destructors()")),
    row<&Options::destructor_threads>({"destructor_threads", count,
        "Threads that run destructors; with more than one, they run at the same time", {}, 1, 16}),
    row<&Options::children>({"children", toggle,
        "Pass the preloaded library and these options on to programs that this one runs"}, kAtLoad),
    row<&Options::summary>({"summary", toggle,
        "Print the collections, the memory reclaimed and the pauses at exit"}, kAtLoad),
    row<&Options::log>({"log", path, "Text log, one line per collection", "Xlog:gc"}, kAtLoad),
    row<&Options::trace>({"trace", path, "Chrome trace of the collections"}, kRecords),
    row<&Options::profile>({"profile", path, "Sampled heap profile for pprof"}, kRecords),
    row<&Options::dump_on_oom>({"dump_on_oom", path,
        "Heap snapshot, written when memory runs out", "HeapDumpOnOutOfMemoryError"}),
    row<&Options::collect_every>({"collect_every", size,
        "For tests: collect each time that this much has been allocated", "", 1, kLargestSize, "off"}, kAtLoad),
    row<&Options::verify>({"verify", toggle,
        "For tests: check each collection against a separate, simple trace", "VerifyAfterGC"}, kRecords),
    row<&Options::tracking>({"tracking", toggle,
        "Uses the kernel's write tracking; without it, young collections rescan the old objects and cycles need a snapshot"}, kAtLoad),
    row<&Options::snapshots>({"snapshots", toggle,
        "Marks a forked snapshot of the process beside the program, where writes cannot be tracked or vast new roots appear"}),
    row<&Options::fault>(choice_of("fault", "none|missed_root|missed_sweep|missed_pin|evacuation|second_remark|full_disk|lost_write",
        "For the collector's own tests: plant a fault; missed_root frees live objects"), kAtLoad),
};
// clang-format on

}  // namespace

std::span<const OptionSpec> option_table() { return kTable; }

}  // namespace gleaner::runtime
