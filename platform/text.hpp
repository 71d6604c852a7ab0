// Takes apart the kernel's text files, without allocating or throwing.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <string_view>

namespace gleaner::platform {

/// Removes and gives what precedes `separator`, or everything. The separator goes too.
inline std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view head(text.data(), std::min(text.find(separator), text.size()));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

inline std::string_view skip_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text;
}

inline bool has_prefix(std::string_view text, std::string_view prefix) {
  return text.size() >= prefix.size() && std::equal(prefix.begin(), prefix.end(), text.begin());
}

/// Gives the number that `text` starts with, or zero.
template <int Base = 10>
std::uint64_t leading_number(std::string_view text) {
  std::uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number, Base);
  return number;
}

/// A short path with a number in it.
class NumberedPath {
 public:
  NumberedPath(std::string_view before, int number, std::string_view after = {}) {
    constexpr std::size_t kMostDigits = 11;
    char* end = std::copy(before.begin(), before.end(), text_.data());
    end = std::to_chars(end, end + kMostDigits, number).ptr;
    std::copy(after.begin(), after.end(), end);
  }
  [[nodiscard]] const char* c_str() const { return text_.data(); }

 private:
  std::array<char, 64> text_{};
};

}  // namespace gleaner::platform
