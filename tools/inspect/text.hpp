// Numbers for people, and other people's text made safe for each kind of output.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "platform/units.hpp"

namespace gleaner::tools::inspect {

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);
/// "1,234,567".
std::string grouped(std::uint64_t number);
/// "3 objects", "1 object".
std::string counted(std::uint64_t number, std::string_view noun);
/// "48 B", "1.5 MiB".
std::string size_text(double bytes);
inline std::string size_text(Bytes bytes) { return size_text(static_cast<double>(bytes)); }
std::string hex(Address address);
std::string_view base_name(std::string_view path);
/// A name that fills its array, or ends at a zero.
template <std::size_t Size>
std::string_view text_in(const std::array<char, Size>& name) {
  return {name.data(), strnlen(name.data(), Size)};
}

/// Bytes that are not UTF-8 become U+FFFD.
std::string valid_utf8(std::string_view text);
/// For a terminal: also escapes control characters.
std::string printable(std::string_view text);
/// With its quotes.
std::string json_string(std::string_view text);
std::string html_text(std::string_view text);

}  // namespace gleaner::tools::inspect
