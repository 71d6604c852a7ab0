// The record of one collection.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "platform/units.hpp"

namespace gleaner::collectors {

/// An inspection is a pause that a tool asked for. It is in the trace, and neither in the log nor in stats().
enum class EventKind : std::uint8_t { young, mixed, cycle, full, skipped, inspection };
const char* name_of(EventKind kind);

struct Phase {
  const char* name;
  /// Of its first stretch. A phase that recurs is summed.
  Instant start;
  Duration length;
  bool in_pause;
};

struct PauseRecord {
  const char* name;
  Instant start;
  Duration length;
};

class Event {
 public:
  constexpr Event() = default;
  Event(EventKind kind, const char* collector, const char* cause);

  /// Starts the clock for the next phase.
  void begin_phase();
  /// Ends the phase that began at the last of these two calls, and gives its length.
  Duration end_phase(const char* name, bool in_pause = true);
  void add_pause(const char* name, Instant began);
  /// Adds to the end of the line.
  [[gnu::format(printf, 2, 3)]] void remark(const char* format, ...);
  /// Fills in the sizes after, and writes it out.
  void finish();

  [[nodiscard]] std::span<const Phase> phases() const { return {phases_.data(), phase_count_}; }
  /// The last stands for all, if there were too many.
  [[nodiscard]] std::span<const PauseRecord> pauses() const { return {pauses_.data(), pause_count_}; }
  [[nodiscard]] const char* remarks() const { return remarks_.data(); }

  EventKind kind = EventKind::skipped;
  const char* collector = "";
  const char* cause = "";
  Instant start;
  Duration total_pause{};
  /// What G1 expected the pause to take.
  Duration predicted{};
  /// Bytes in use. For a cycle, `after` includes what was allocated meanwhile.
  Bytes before = 0;
  Bytes after = 0;
  /// Of `after`, what is still young. `eden` is the room for new objects until the next young collection.
  Bytes survivors = 0;
  Bytes eden = 0;
  Bytes promoted = 0;
  Bytes moved = 0;

 private:
  Instant phase_start_;
  std::size_t phase_count_ = 0;
  std::size_t pause_count_ = 0;
  std::array<Phase, 16> phases_{};
  std::array<PauseRecord, 16> pauses_{};
  std::array<char, 320> remarks_{};
};

/// Counts and logs a collection that could not be shown safe.
void report_skipped(const char* cause, const char* reason);

}  // namespace gleaner::collectors
