// One option's value: numbers with units, choices, toggles and paths.
#include "runtime/base/option_parser.hpp"
#include "runtime/base/option_words.hpp"

namespace gleaner::runtime {
namespace {

using namespace words;

struct Unit {
  std::uint64_t factor;
  std::string_view spellings;  // The first is the clean one.
};

// Largest first. As in HotSpot, every spelling of a size is a power of 1024.
constexpr std::array kSizeUnits{Unit{1024_GiB, "t|tb|ti|tib"}, Unit{1_GiB, "g|gb|gi|gib"}, Unit{1_MiB, "m|mb|mi|mib"},
                                Unit{1_KiB, "k|kb|ki|kib"}, Unit{1, "b|byte|bytes"}};
constexpr std::array kTimeUnits{Unit{3'600'000'000'000, "h|hr|hour|hours"},
                                Unit{60'000'000'000, "min|m|mins|minute|minutes"},
                                Unit{1'000'000'000, "s|sec|secs|second|seconds"},
                                Unit{1'000'000, "ms|msec|millis|millisecond|milliseconds"},
                                Unit{1'000, "us|\u00b5s|\u03bcs|usec|microsecond|microseconds"},
                                Unit{1, "ns|nsec|nanosecond|nanoseconds"}};
constexpr std::array kPercentUnits{Unit{1, "%"}};

std::span<const Unit> units_of(OptionKind kind) {
  if (kind == OptionKind::size) return kSizeUnits;
  if (kind == OptionKind::duration) return kTimeUnits;
  if (kind == OptionKind::percent) return kPercentUnits;
  return {};
}

/// Fractions of the smallest unit are refused unless a larger unit was named. So is anything from 2^62 up.
std::optional<std::uint64_t> parse_quantity(std::string_view text, std::span<const Unit> units, std::uint64_t bare) {
  skip(text, "+");
  const std::string_view whole = take_while(text, is_digit);
  const std::string_view fraction = skip(text, ".") ? take_while(text, is_digit) : "";
  if (whole.size() + fraction.size() == 0 || whole.size() + fraction.size() > 40) return {};
  skip_blanks(text);
  std::uint64_t factor = text.empty() ? bare : 0;
  for (const Unit& unit : units) {
    if (among(text, unit.spellings)) factor = unit.factor;
  }
  if (factor == 0 || (factor == 1 && fraction.find_first_not_of('0') != std::string_view::npos)) return {};

  double digits = 0;
  double scale = 1;
  for (const char digit : whole) digits = digits * 10 + (digit - '0');
  for (const char digit : fraction) {
    digits = digits * 10 + (digit - '0');
    scale *= 10;
  }
  const double value = digits * static_cast<double>(factor) / scale;
  if (value >= 0x1p62 || (value > 0 && value < 1)) return {};
  return static_cast<std::uint64_t>(value);
}

std::optional<std::uint64_t> parse_value(const OptionSpec& spec, std::string_view text) {
  if (spec.kind == OptionKind::toggle) {
    if (among(text, "on|true|yes|y|1|enable|enabled")) return 1;
    if (among(text, "off|false|no|n|0|disable|disabled")) return 0;
    return {};
  }
  if (spec.kind == OptionKind::choice) {
    std::string_view choices = spec.choices;
    for (std::uint64_t index = 0; !choices.empty(); ++index) {
      if (same(text, take_item(choices))) return index;
    }
    return {};
  }
  if (among(text, spec.zero)) return 0;
  // A bare duration is in milliseconds, like HotSpot's.
  const auto value = parse_quantity(text, units_of(spec.kind), spec.kind == OptionKind::duration ? 1'000'000 : 1);
  const bool allowed = value && ((*value >= spec.least && *value <= spec.most) || (*value == 0 && !spec.zero.empty()));
  return allowed ? value : std::nullopt;
}

std::string_view nearest_choice(std::string_view choices, std::string_view typed) {
  std::string_view best = take_item(choices);
  while (!choices.empty()) {
    const std::string_view choice = take_item(choices);
    if (distance(typed, choice) < distance(typed, best)) best = choice;
  }
  return best;
}

}  // namespace

Phrase& Phrase::operator<<(std::string_view text) {
  for (const char c : take(text, text_.size() - 1 - size_)) {
    text_[size_++] = static_cast<unsigned char>(c) < ' ' || c == '\x7f' ? '?' : c;
  }
  return *this;
}

Phrase& Phrase::operator<<(std::uint64_t number) {
  std::array<char, 20> digits{};
  auto* first = digits.end();
  do {
    *--first = static_cast<char>('0' + number % 10);
    number /= 10;
  } while (number != 0);
  return *this << std::string_view(first, digits.end());
}

std::optional<Duration> parse_duration(std::string_view text, Duration bare) {
  const auto value = parse_quantity(trimmed(text), kTimeUnits, static_cast<std::uint64_t>(bare.count()));
  return value ? std::optional(Duration(*value)) : std::nullopt;
}

Complaint set_option(const OptionSpec& spec, std::string_view value, Options& into) {
  if (spec.kind == OptionKind::path) {
    PathOption& path = into.*spec.path;
    if (value.size() >= path.size()) {
      return Phrase() << spec.name << ": the path is longer than " << path.size() - 1 << " bytes";
    }
    std::fill(std::copy(value.begin(), value.end(), path.begin()), path.end(), '\0');
    return {};
  }
  value = trimmed(value);
  if (const auto parsed = parse_value(spec, value)) {
    spec.store(into, *parsed);
    return {};
  }
  const std::string_view shown = take(value, 60);
  Phrase complaint;
  complaint << spec.name << " cannot be '" << shown << (value.empty() ? "" : "...") << "': it takes "
            << describe_values(spec).view();
  if (spec.kind == OptionKind::choice && !shown.empty()) {
    complaint << "; the nearest is '" << nearest_choice(spec.choices, shown) << "'";
  }
  return complaint;
}

Phrase format_value(const OptionSpec& spec, std::uint64_t value) {
  if (spec.kind == OptionKind::toggle) return Phrase() << (value != 0 ? "on" : "off");
  if (spec.kind == OptionKind::choice) {
    std::string_view choices = spec.choices;
    for (; value > 0; --value) take_item(choices);
    return Phrase() << take_item(choices);
  }
  if (value == 0 && !spec.zero.empty()) return Phrase() << spec.zero;
  for (Unit unit : units_of(spec.kind)) {
    if (value % unit.factor == 0) return Phrase() << value / unit.factor << take_item(unit.spellings);
  }
  return Phrase() << value;
}

Phrase describe_values(const OptionSpec& spec) {
  if (spec.kind == OptionKind::toggle) return Phrase() << "on or off";
  if (spec.kind == OptionKind::path) return Phrase() << "a path";
  Phrase values;
  if (spec.kind == OptionKind::choice) {
    for (std::string_view choices = spec.choices; !choices.empty();) {
      values << take_item(choices);
      if (!choices.empty()) values << (choices.find('|') == std::string_view::npos ? " or " : ", ");
    }
    return values;
  }
  values << format_value(spec, spec.least).view() << " to " << format_value(spec, spec.most).view();
  if (!spec.zero.empty()) values << ", or " << spec.zero;
  return values;
}

}  // namespace gleaner::runtime
