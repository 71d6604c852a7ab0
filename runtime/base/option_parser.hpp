// Reads options as people type them, and writes their values back in the clean form. Nothing here allocates.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "runtime/base/option_table.hpp"

namespace gleaner::runtime {

inline constexpr Bytes kLongestOptionText = 16_KiB;

/// A short text, cut off where it would not fit. Control characters become `?`.
class Phrase {
 public:
  static constexpr std::size_t kRoom = 400;

  Phrase& operator<<(std::string_view text);
  Phrase& operator<<(std::uint64_t number);
  [[nodiscard]] std::string_view view() const { return {text_.data(), size_}; }
  [[nodiscard]] const char* c_str() const { return text_.data(); }

 private:
  std::array<char, kRoom> text_{};
  std::size_t size_ = 0;
};

/// What was wrong, if anything.
using Complaint = std::optional<Phrase>;

/// Applies a whole list, such as "collector=g1,max_heap=512m". Where a name comes twice, the later value holds.
[[nodiscard]] Complaint parse_options(std::string_view text, Options& into);
[[nodiscard]] Complaint set_option(const OptionSpec& spec, std::string_view value, Options& into);
/// Finds values that contradict each other.
[[nodiscard]] Complaint check_options(const Options& parsed);
/// Refuses a difference in any option that cannot change while the program runs.
[[nodiscard]] Complaint check_change(const Options& present, const Options& wanted);
/// Writes only the options that differ, since other threads may be reading the rest.
void copy_changes(const Options& wanted, Options& into);

/// Case, leading dashes and the separators between words do not matter.
const OptionSpec* find_option(std::string_view name);
const OptionSpec& nearest_option(std::string_view name);
/// A number with a unit from `ns` to `h`. Without one, it counts `bare` units.
std::optional<Duration> parse_duration(std::string_view text, Duration bare);

/// It takes every kind but a path.
Phrase format_value(const OptionSpec& spec, std::uint64_t value);
/// Gives a text such as "1 to 64, or auto".
Phrase describe_values(const OptionSpec& spec);

}  // namespace gleaner::runtime
