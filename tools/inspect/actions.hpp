// What the inspecting subcommands do. Each throws std::runtime_error with a message for the user.
// A `source` is a process id, or the path of a dump.
#pragma once

#include <string>

#include "platform/units.hpp"

namespace gleaner::tools::inspect {

enum class CounterFormat : std::uint8_t { text, json, prometheus };
/// Once if `every` is zero. Otherwise `count` times, or without end if that is zero.
void show_counters(const std::string& process, Duration every, unsigned count, CounterFormat form);
/// All rows if `top` is zero.
void show_histogram(const std::string& source, unsigned top, bool as_json);
/// All sites if `top` is zero. `suppressions` is a path, or empty.
void show_leaks(const std::string& process, const std::string& suppressions, unsigned top, bool as_json);
void check_suppressions(const std::string& path);
void show_stacks(const std::string& process);
void show_holders(const std::string& source, const std::string& type, unsigned paths);
void dump_heap(const std::string& source, const std::string& path);
void dump_profile(const std::string& process, const std::string& path);
/// With a `process` of zero, for the one in the trace that collected most.
void write_report(const std::string& trace, const std::string& path, int process);
/// For the runtime: makes the dump, profile or leak report that the capture on standard input was taken for. For
/// leaks, `path` is that of the suppressions. Gives the exit status.
int render_capture(const std::string& path);
/// For the runtime too: says what holds the objects whose addresses follow the capture on standard input.
void render_holders();

}  // namespace gleaner::tools::inspect
