// Stops the world and writes down what a tool asks for, as raw as can be: the gleaner command makes sense of it.
// It takes nothing from the heap, and a few per cent of the heap's size in tables.
#pragma once

#include <climits>

#include "runtime/base/wire.hpp"

namespace gleaner::collectors {

/// For `main_returned`, see Census.
enum class Occasion : std::uint8_t { running, exit_called, main_returned };

struct Captured {
  /// Null, or why the capture is of no use.
  const char* failure = nullptr;
  wire::Amount leaked{};
  /// Where this library is.
  std::array<char, PATH_MAX> library{};
};

/// Call it in with_quiet_heap(). `descriptor` is a socket, a file, or the negated errno of a failure to open one.
Captured capture(wire::Request request, long descriptor, Occasion occasion);
/// The gleaner command of the installation that this library belongs to.
using CommandPath = std::array<char, PATH_MAX + 16>;
CommandPath command_path(const Captured& captured);
/// Writes a capture that only says why there is none.
void refuse_capture(long descriptor, const char* reason);

}  // namespace gleaner::collectors
