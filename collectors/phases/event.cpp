#include "collectors/phases/event.hpp"

#include <cstdarg>
#include <cstdio>
#include <utility>

#include "collectors/observers.hpp"
#include "collectors/phases/pause.hpp"
#include "platform/message.hpp"
#include "platform/seccomp.hpp"
#include "platform/sync.hpp"
#include "runtime/base/beacon.hpp"
#include "runtime/base/ledger.hpp"

namespace gleaner::collectors {

using runtime::ledger;

const char* name_of(EventKind kind) {
  constexpr std::array kNames{"young", "mixed", "concurrent", "full", "skipped", "inspection"};
  return kNames[static_cast<std::size_t>(kind)];
}

Event::Event(EventKind kind, const char* collector, const char* cause)
    : kind(kind),
      collector(collector),
      cause(cause),
      start(platform::now()),
      before(ledger.used()),
      phase_start_(start) {}

void Event::begin_phase() { phase_start_ = platform::now(); }

Duration Event::end_phase(const char* name, bool in_pause) {
  const Instant began = std::exchange(phase_start_, platform::now());
  Phase* end = phases_.data() + phase_count_;
  Phase* phase =
      std::find_if(phases_.data(), end, [&](const Phase& known) { return std::strcmp(known.name, name) == 0; });
  if (phase == end) phases_[phase_count_++] = {name, began, {}, in_pause};
  phase->length += phase_start_ - began;
  return phase_start_ - began;
}

void Event::add_pause(const char* name, Instant began) {
  const Duration length = platform::now() - began;
  pause_count_ = std::min(pause_count_ + 1, pauses_.size());
  pauses_[pause_count_ - 1] = {name, began, length};
  total_pause += length;
  if (kind == EventKind::inspection) return;
  ledger.pauses += 1;
  ledger.total_pause = Duration(ledger.total_pause) + length;
  ledger.longest_pause = std::max<Duration>(ledger.longest_pause, length);
}

void Event::remark(const char* format, ...) {
  std::size_t length = std::strlen(remarks_.data());
  if (length + 3 > remarks_.size()) return;
  remarks_[length++] = ';';
  remarks_[length++] = ' ';
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(&remarks_[length], remarks_.size() - length, format, arguments);
  va_end(arguments);
}

void Event::finish() {
  after = ledger.used();
  runtime::publish_counters();
  platform::seccomp::take_withheld_call();  // It must not be blamed for a later skip.
  if (kind != EventKind::inspection && kind != EventKind::skipped) {
    runtime::publish_obstacle(wire::Task::collecting, nullptr);
    if (hazards.io_uring && runtime::options.leaks == runtime::LeakPolicy::reclaim)
      runtime::publish_obstacle(wire::Task::shedding_leaks, "the program uses io_uring, which holds pointers unseen");
  }
  observers::on_event(*this);
}

/// Once, after a few skips in a row: what stops collections often keeps the log from being opened too.
static void warn_if_stuck(const char* reason) {
  constexpr unsigned kPatience = 3;
  static constinit std::uint64_t completed_before = 0;
  static constinit unsigned skips = 0;
  const std::uint64_t completed = ledger.young_collections + ledger.concurrent_cycles + ledger.full_collections;
  if (skips == kPatience) return;
  skips = std::exchange(completed_before, completed) == completed ? skips + 1 : 1;
  if (skips == kPatience) platform::warn("nothing can be collected, so the heap will grow: %s", reason);
}

void report_skipped(const char* cause, const char* reason) {
  std::array<char, 256> explained{};
  if (const char* call = platform::seccomp::take_withheld_call()) {
    std::snprintf(explained.data(), explained.size(), "%s (a seccomp filter forbids %s)", reason, call);
    reason = explained.data();
  }
  ledger.skipped_collections += 1;
  runtime::publish_obstacle(wire::Task::collecting, reason);
  warn_if_stuck(reason);
  Event event(EventKind::skipped, "nothing reclaimed", cause);
  event.remark("%s", reason);
  event.finish();
}

}  // namespace gleaner::collectors
