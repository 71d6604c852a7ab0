#include "tools/inspect/text.hpp"

#include <cstdarg>
#include <nlohmann/json.hpp>

namespace gleaner::tools::inspect {

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  char* made = nullptr;
  const int length = vasprintf(&made, pattern, arguments);
  va_end(arguments);
  if (length < 0) throw std::bad_alloc();
  return std::unique_ptr<char, decltype(&free)>(made, free).get();
}

std::string grouped(std::uint64_t number) {
  std::string digits = std::to_string(number);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

std::string counted(std::uint64_t number, std::string_view noun) {
  return grouped(number).append(" ").append(noun).append(number == 1 ? "" : "s");
}

std::string size_text(double bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  std::size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return format("%.*f %s", unit == 0 ? 0 : 1, bytes, kUnits[unit]);
}

std::string hex(Address address) { return format("0x%lx", address.value()); }

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string valid_utf8(std::string_view text) {
  if (std::ranges::all_of(text, [](char letter) { return (letter & 0x80) == 0; })) return std::string(text);
  return nlohmann::json::parse(json_string(text));
}

std::string printable(std::string_view text) {
  const std::string valid = valid_utf8(text);
  std::string shown;
  for (std::size_t at = 0; at < valid.size(); ++at) {
    const auto code = static_cast<unsigned char>(valid[at]);
    if (code == 0xc2 && static_cast<unsigned char>(valid[at + 1]) < 0xa0) {  // The C1 controls.
      shown += format("\\x%02x", static_cast<unsigned char>(valid[++at]));
    } else {
      shown += code < ' ' || code == 0x7f ? format("\\x%02x", code) : std::string(1, valid[at]);
    }
  }
  return shown;
}

std::string html_text(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text))
    escaped += std::strchr("<>&\"'", letter) != nullptr ? format("&#%d;", letter) : std::string(1, letter);
  return escaped;
}

}  // namespace gleaner::tools::inspect
