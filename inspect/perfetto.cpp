#include "inspect/perfetto.hpp"

#include <cerrno>

#include "collectors/phases/line.hpp"
#include "platform/locked_file.hpp"
#include "platform/message.hpp"
#include "platform/sync.hpp"
#include "platform/text.hpp"
#include "platform/threads.hpp"
#include "platform/tool_link.hpp"
#include "runtime/base/beacon.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/output_path.hpp"
#include "runtime/heap/block_pool.hpp"

namespace gleaner::collectors {
namespace {

using runtime::ledger;
using runtime::options;

/// The id of the process that began the file follows this. Each later write goes over the closing.
constexpr std::string_view kOpening = R"({"otherData":{"begun_by":)";
/// Each process states this in its first event. Format 1 does not, and lacks leaks, reclaimed bytes and stalls.
constexpr unsigned kFormat = 2;
constexpr std::string_view kClosing = "\n]}\n";
/// Slices on one track must nest, and young collections come in the middle of a cycle.
enum Track : int { kPauses = 1, kYoung, kWholeHeap, kWholeHeapPhases };

constinit runtime::OutputPath path;
constinit runtime::Relaxed<pid_t> introduced{0};
constinit runtime::Relaxed<bool> complained{false};

Decimal microseconds(Duration length) { return {to_milliseconds(length) * 1000, 3}; }

/// The events of one write.
class Events {
 public:
  Events() {
    if (introduced.exchange(process_) != process_) introduce();
  }

  /// Opens an event, and its arguments.
  void begin(const char* phase, Track track, const char* category, const char* name, Instant start) {
    text_.add(
        ",\n"
        R"({"ph":"%s","pid":%d,"tid":%d,"cat":"%s","name":"%s","ts":%s,)",
        phase, process_, track, category, name, microseconds(start.time_since_epoch()).text);
    if (*phase != 'X') text_.add(R"("args":{)");
    first_ = true;
  }
  void begin_slice(Track track, const char* category, const char* name, Instant start, Duration length) {
    begin("X", track, category, name, start);
    text_.add(R"("dur":%s,"args":{)", microseconds(length).text);
  }
  void number(const char* name, std::uint64_t value) { text_.add(R"(%s"%s":%lu)", separator(), name, value); }
  void time(const char* name, Duration length) { text_.add(R"(%s"%s":%s)", separator(), name, Decimal(length).text); }
  void words(const char* name, std::string_view value) {
    text_.add(R"(%s"%s":")", separator(), name);
    for (const char letter : value) {
      const auto code = static_cast<unsigned char>(letter);
      text_.add(code < ' ' || code > '~' || code == '"' || code == '\\' ? "\\u%04x" : "%c", code);
    }
    text_.add("\"");
  }
  void end() { text_.add("}}"); }

  void add_totals() {
    number("heap_bytes", runtime::block_pool::bytes_held());
    number("allocated_bytes", ledger.allocated_bytes);
    number("promoted_bytes", ledger.promoted_bytes);
    const statistics totals = runtime::read_statistics();
    number("reclaimed_bytes", totals.reclaimed_bytes);
    number("leaked_bytes", ledger.leaked_bytes);
    number("swapped_bytes", ledger.swapped_bytes);
    time("total_stall_ms", totals.total_stall);
    time("longest_stall_ms", totals.longest_stall);
  }

  void write(bool starting) {
    text_.add("%s", kClosing.data());
    const runtime::OutputPath::Expanded name = path.expand();
    const platform::LockedFile file(name.data());
    const long error = file.error() != 0 ? file.error() : append(file, starting);
    if (error < 0 && !complained.exchange(true)) {
      platform::warn("cannot write trace=%s: %s", name.data(),
                     error == -ESPIPE ? "it must be a regular file" : strerrordesc_np(static_cast<int>(-error)));
    }
  }

 private:
  const char* separator() { return std::exchange(first_, false) ? "" : ","; }

  void introduce() {
    constexpr std::array kCollectors{"serial", "parnew", "parallel", "cms", "g1"};
    constexpr std::array kTracks{"", "pauses", "young collections", "whole-heap collections", "whole-heap phases"};
    const auto name = [&](const char* what, Track track, const char* text) {
      begin("M", track, "__metadata", what, {});
      words("name", text);
      end();
    };
    name("process_name", kPauses, program_invocation_short_name);
    for (const Track track : {kPauses, kYoung, kWholeHeap, kWholeHeapPhases})
      name("thread_name", track, kTracks[track]);
    begin("i", kPauses, "process", "start", platform::now());
    number("format", kFormat);
    words("collector", kCollectors[static_cast<std::size_t>(options.collector)]);
    time("max_pause_ms", runtime::pause_goal());
    number("max_heap", options.max_heap);
    number("young_size", options.young_size);
    add_totals();
    end();
  }

  [[nodiscard]] bool is_shared(const platform::LockedFile& file) const {
    std::array<char, 48> start{};
    file.read_start(std::span(start).first(start.size() - 1));
    if (!platform::has_prefix(start.data(), kOpening)) return false;
    const auto first = static_cast<pid_t>(platform::leading_number(&start[kOpening.size()]));
    return first != process_ && platform::thread_exists(first, first);
  }

  [[nodiscard]] long append(const platform::LockedFile& file, bool starting) const {
    if (starting && !is_shared(file)) file.truncate(0);
    const long end = file.seek_from_end(kClosing.size());
    long error = 0;
    if (end < 0) {
      Line<256> opening;
      opening.add(R"(%s%d,"gleaner":"%s"},"displayTimeUnit":"ms","traceEvents":[)", kOpening.data(), process_,
                  GLEANER_VERSION);
      error = file.write(opening.text());
    }
    if (error == 0) error = file.write({text_.text().begin() + (end < 0 ? 1 : 0), text_.text().end()});
    if (error != 0 && end >= 0) {
      // On a full disk, what was there stays readable.
      file.truncate(end);
      file.write_at(end, kClosing);
    }
    return error;
  }

  pid_t process_ = platform::process_id();
  bool first_ = true;
  Line<14_KiB> text_;
};

void add_sizes(Events& events, Instant when, Bytes used, Bytes young) {
  events.begin("C", kPauses, "heap", "heap", when);
  events.number("old", saturating_sub(used, young));
  events.number("young", std::min(used, young));
  events.number("unused", saturating_sub(runtime::block_pool::bytes_held(), used));
  events.end();
}

void add_collection(Events& events, const Event& event) {
  // Under the collector lock. All that has come since a collection is young, if there are generations.
  static constinit Bytes old = 0;
  const bool is_young = event.kind == EventKind::young || event.kind == EventKind::mixed;
  const Instant end = platform::now();
  events.begin_slice(is_young || event.kind == EventKind::skipped ? kYoung : kWholeHeap, "collection",
                     name_of(event.kind), event.start, end - event.start);
  events.words("collector", event.collector);
  events.words("cause", event.cause);
  events.words("remarks", *event.remarks() != '\0' ? event.remarks() + 2 : "");
  events.words("leaks_stay", runtime::published_obstacle(wire::Task::shedding_leaks));
  events.time("pause_ms", event.total_pause);
  events.number("before", event.before);
  events.number("after", event.after);
  events.number("live", ledger.live_bytes);
  events.number("survivors", event.survivors);
  events.number("promoted", event.promoted);
  events.number("moved", event.moved);
  events.number("eden", event.eden);
  events.number("limit", ledger.collected_limit);
  events.add_totals();
  events.end();

  // A phase that recurs is summed, so it is cut short where the next begins.
  for (const Phase& phase : event.phases()) {
    const Instant next = &phase != &event.phases().back() ? (&phase)[1].start : end;
    events.begin_slice(is_young ? kYoung : kWholeHeapPhases, "phase", phase.name, phase.start,
                       std::clamp(next - phase.start, Duration::zero(), phase.length));
    events.time("total_ms", phase.length);
    events.end();
  }
  if (event.kind == EventKind::skipped) return;
  if (is_young) add_sizes(events, event.start, event.before, saturating_sub(event.before, old));
  if (event.kind == EventKind::full)
    add_sizes(events, event.start, event.before, event.eden != 0 ? saturating_sub(event.before, old) : 0);
  old = saturating_sub(event.after, event.survivors);
  add_sizes(events, end, event.after, event.survivors);
}

}  // namespace

void start_trace_file() {
  path.set("trace", options.trace);
  if (path.is_set()) Events().write(true);
}

void trace_event(const Event& event) {
  if (!path.is_set()) return;
  Events events;
  if (event.kind != EventKind::inspection) add_collection(events, event);
  for (const PauseRecord& pause : event.pauses()) {
    events.begin_slice(kPauses, event.kind == EventKind::inspection ? "inspection" : "pause", pause.name, pause.start,
                       pause.length);
    events.end();
  }
  events.write(false);
}

void end_trace_file() {
  if (!path.is_set()) return;
  Events events;
  events.begin("i", kPauses, "process", "exit", platform::now());
  events.number("used_bytes", ledger.used());
  events.add_totals();
  events.end();
  events.write(false);
}

}  // namespace gleaner::collectors
