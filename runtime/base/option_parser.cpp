// A list of options: names, separators and quotes.
#include "runtime/base/option_parser.hpp"

#include "runtime/base/option_words.hpp"

namespace gleaner::runtime {
namespace {

using namespace words;

constexpr bool is_separator(char c) { return c == ',' || c == ';' || c == '\n' || c == '\r'; }
constexpr bool is_quote(char c) { return c == '"' || c == '\''; }

std::string_view take_name(std::string_view& text) {
  return take_while(text, [](char c) { return is_letter(c) || is_digit(c) || is_joiner(c); });
}

/// It also skips comments, which run from # to the end of the line.
void skip_separators(std::string_view& text) {
  while (skip_blanks(text) || !take_while(text, is_separator).empty() || text.starts_with('#')) {
    if (text.starts_with('#')) take(text, text.find_first_of("\r\n"));
  }
}

/// Whether what follows a space is another option or a comment, and not the rest of a value such as "512 MiB" or "my
/// logs/gc".
bool starts_option(std::string_view text) {
  if (text.starts_with('#')) return true;
  const std::string_view name = take_name(text);
  const bool spaced = skip_blanks(text);
  if (name.empty() || text.starts_with('=')) return !name.empty();
  return (spaced || text.empty() || is_separator(text.front()) || text.front() == ':') && find_option(name) != nullptr;
}

std::string_view take_bare_value(std::string_view& text) {
  std::string_view rest = text;
  while (!rest.empty() && !is_separator(rest.front())) {
    if (!skip_blanks(rest)) {
      rest.remove_prefix(1);
    } else if (starts_option(rest)) {
      break;
    }
  }
  return trimmed(take(text, text.size() - rest.size()));
}

/// Inside quotes, a doubled quote stands for itself.
Complaint set_quoted(const OptionSpec& spec, std::string_view& text, Options& into) {
  const std::string_view quote = take(text, 1);
  std::array<char, sizeof(PathOption)> value{};  // A value that fills it is too long for any option.
  std::size_t size = 0;
  while (!skip(text, quote) || (!text.empty() && text.front() == quote.front())) {
    if (text.empty()) return Phrase() << spec.name << ": the closing quote is missing";
    const char next = take(text, 1).front();
    if (size < value.size()) value[size++] = next;
  }
  return set_option(spec, {value.data(), size}, into);
}

Complaint parse_one(std::string_view& text, Options& into) {
  std::string_view item = text;
  std::string_view name = take_name(text);
  const OptionSpec* spec = find_option(name);
  if (spec == nullptr) {
    if (name.empty()) name = take_while(item, [](char c) { return !is_separator(c) && c != '='; });
    if (name.empty()) return Phrase() << "a name is missing before '" << take(item, 60) << "'";
    return Phrase() << "there is no option '" << take(item = name, 60) << "'; the nearest is '"
                    << nearest_option(name).name << "'";
  }
  skip_blanks(text);
  const bool assigned = skip(text, "=") || skip(text, ":");
  const bool spaced = skip_blanks(text);
  if (!text.empty() && is_quote(text.front())) return set_quoted(*spec, text, into);
  const bool may_end = !assigned || spaced;
  const std::string_view value = may_end && starts_option(text) ? "" : take_bare_value(text);
  if (assigned || !value.empty()) return set_option(*spec, value, into);
  if (spec->kind == OptionKind::toggle) return set_option(*spec, "on", into);
  return Phrase() << spec->name << " needs a value: " << describe_values(*spec).view();
}

/// Some files of environment variables pass on the quotes around a whole value.
std::string_view without_outer_quotes(std::string_view text) {
  skip_separators(text);
  if (text.empty() || !is_quote(text.front())) return text;
  std::string_view rest = text;
  const char quote = take(rest, 1).front();
  const std::string_view inside = take(rest, rest.rfind(quote));
  if (take(rest, 1).empty()) return text;
  skip_separators(rest);
  return rest.empty() ? inside : text;
}

Complaint check_within_heap(std::string_view name, const Options& parsed) {
  const OptionSpec& spec = *find_option(name);
  if (parsed.max_heap == 0 || spec.load(parsed) <= parsed.max_heap) return {};
  return Phrase() << name << "=" << format_value(spec, spec.load(parsed)).view()
                  << " is more than max_heap=" << format_value(spec, parsed.max_heap).view();
}

bool differs(const OptionSpec& spec, const Options& a, const Options& b) {
  return spec.kind == OptionKind::path ? a.*spec.path != b.*spec.path : spec.load(a) != spec.load(b);
}

}  // namespace

const OptionSpec* find_option(std::string_view name) {
  for (const OptionSpec& spec : option_table()) {
    if (same(name, spec.name)) return &spec;
  }
  return nullptr;
}

const OptionSpec& nearest_option(std::string_view name) {
  const auto remoteness = [name](const OptionSpec& spec) -> std::size_t {
    // HotSpot's flags, which may run on into their values as in -Xmx512m, and abbreviations.
    std::string_view typed = name;
    take_while(typed, is_joiner);
    std::string_view known = spec.name;
    if (typed.size() >= 3 && same(typed, take(known, typed.size()))) return 0;
    if (!spec.counterpart.empty() && same(take(typed, spec.counterpart.size()), spec.counterpart)) return 0;
    return distance(name, spec.name);
  };
  return *std::min_element(option_table().begin(), option_table().end(),
                           [&](const OptionSpec& a, const OptionSpec& b) { return remoteness(a) < remoteness(b); });
}

Complaint parse_options(std::string_view text, Options& into) {
  if (text.size() > kLongestOptionText) return Phrase() << "longer than " << kLongestOptionText << " bytes";
  text = without_outer_quotes(text);
  for (skip_separators(text); !text.empty(); skip_separators(text)) {
    if (Complaint complaint = parse_one(text, into)) return complaint;
  }
  return {};
}

Complaint check_options(const Options& parsed) {
  if (parsed.fail_on_leaks && parsed.leaks != LeakPolicy::automatic && parsed.leaks != LeakPolicy::report) {
    return Phrase() << "fail_on_leaks needs leaks=report";
  }
  Complaint complaint = check_within_heap("min_heap", parsed);
  return complaint ? complaint : check_within_heap("young_size", parsed);
}

Complaint check_change(const Options& present, const Options& wanted) {
  for (const OptionSpec& spec : option_table()) {
    if (spec.why_fixed.empty() || !differs(spec, present, wanted)) continue;
    return Phrase() << spec.name << " cannot change while the program runs, since " << spec.why_fixed
                    << "; set it in GLEANER_OPTIONS";
  }
  return {};
}

void copy_changes(const Options& wanted, Options& into) {
  for (const OptionSpec& spec : option_table()) {
    if (!differs(spec, wanted, into)) continue;
    if (spec.kind == OptionKind::path) {
      into.*spec.path = wanted.*spec.path;
    } else {
      spec.store(into, spec.load(wanted));
    }
  }
}

}  // namespace gleaner::runtime
