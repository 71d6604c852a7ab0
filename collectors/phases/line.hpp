// Builds text for the log and the trace, with no allocation and whatever the program's locale.
#pragma once

#include <array>
#include <cstdarg>
#include <cstdio>
#include <string_view>

#include "platform/units.hpp"

namespace gleaner::collectors {

/// A number with decimals, made without printf's floating point, which follows the program's locale.
struct Decimal {
  Decimal(double value, int places) {
    const long scale = places == 1 ? 10 : 1000;
    const auto scaled = (static_cast<long>(2 * value * static_cast<double>(scale)) + 1) / 2;
    std::snprintf(text, sizeof text, "%ld.%0*ld", scaled / scale, places, scaled % scale);
  }
  explicit Decimal(Duration length) : Decimal(to_milliseconds(length), 3) {}
  explicit Decimal(Bytes size) : Decimal(to_mebibytes(size), 1) {}
  char text[48];
};

/// What does not fit is cut off.
template <Bytes Room>
class Line {
 public:
  [[gnu::format(printf, 2, 3)]] void add(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int added = std::vsnprintf(&text_[length_], text_.size() - length_, format, arguments);
    va_end(arguments);
    length_ = std::min(length_ + static_cast<std::size_t>(added), text_.size() - 1);
  }
  [[nodiscard]] std::string_view text() const { return {text_.data(), length_}; }

 private:
  std::array<char, Room> text_{};
  std::size_t length_ = 0;
};

}  // namespace gleaner::collectors
