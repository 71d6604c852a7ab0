// The one table of options. It feeds the parser, the command's flags and help, and docs/options.md.
// To add an option: a member of Options, a row in option_table.cpp, and `gleaner options --markdown` for the page.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/base/options.hpp"

namespace gleaner::runtime {

enum class OptionKind : std::uint8_t { size, duration, count, percent, choice, toggle, path };

struct OptionSpec {
  std::string_view name;
  OptionKind kind;
  std::string_view help;
  /// HotSpot's flag for the same thing, if there is one.
  std::string_view counterpart{};
  /// Inclusive limits, in bytes, nanoseconds or plain numbers.
  std::uint64_t least = 0;
  std::uint64_t most = 0;
  /// The word that stands for a stored zero, such as "auto". Zero is then allowed beside the limits.
  std::string_view zero{};
  /// In the enumeration's order, with `|` between them.
  std::string_view choices{};
  /// Why it cannot change while the program runs. It is empty if it can.
  std::string_view why_fixed{};
  /// Every kind but a path has these two.
  void (*store)(Options&, std::uint64_t) = nullptr;
  std::uint64_t (*load)(const Options&) = nullptr;
  PathOption Options::*path = nullptr;
};

std::span<const OptionSpec> option_table();

}  // namespace gleaner::runtime
