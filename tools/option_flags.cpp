#include "tools/option_flags.hpp"

#include <cstdlib>
#include <filesystem>
#include <iomanip>
#include <sstream>

#include "runtime/base/option_words.hpp"
#include "tools/inspect/actions.hpp"

namespace gleaner::tools {
namespace {

using runtime::OptionKind;
using runtime::OptionSpec;

const char* placeholder(OptionKind kind) {
  switch (kind) {
    case OptionKind::size:
      return "SIZE";
    case OptionKind::duration:
      return "TIME";
    case OptionKind::choice:
      return "NAME";
    case OptionKind::path:
      return "PATH";
    default:
      return "N";
  }
}

std::string flag_help(const OptionSpec& spec) {
  if (spec.kind == OptionKind::path) return std::string(spec.help) + " (%p is the process id)";
  return std::string(spec.help) + " (" + describe_values(spec).c_str() + "; default " +
         format_value(spec, spec.load({})).c_str() + ")";
}

void refuse(const runtime::Complaint& complaint, const std::string& source = "") {
  if (complaint) throw Failure(source + complaint->c_str(), kUsageStatus);
}

/// Paths become absolute, since the program and its children may change directory.
std::string clean_form(const runtime::Options& options) {
  std::ostringstream text;
  for (const OptionSpec& spec : runtime::option_table()) {
    const char* comma = text.tellp() > 0 ? "," : "";
    if (spec.kind != OptionKind::path) {
      if (spec.load(options) == spec.load({})) continue;
      text << comma << spec.name << '=' << format_value(spec, spec.load(options)).view();
    } else if (const char* path = (options.*spec.path).data(); *path != '\0') {
      text << comma << spec.name << '=' << std::quoted(std::filesystem::absolute(path).string(), '"', '"');
    }
  }
  return text.str();
}

}  // namespace

void OptionFlags::add_to(CLI::App& subcommand) {
  for (const OptionSpec& spec : runtime::option_table()) {
    std::string name(spec.name);
    std::replace(name.begin(), name.end(), '_', '-');
    const auto record = [this, &spec](const std::string& value) { given_.emplace_back(&spec, value); };
    const std::string help = flag_help(spec);
    CLI::Option* flag = nullptr;
    if (spec.kind == OptionKind::toggle) {
      flag = subcommand.add_flag("--" + name, help)->each(record);
      if (spec.load({}) != 0) {
        subcommand.add_flag_callback("--no-" + name, [record] { record("off"); })->group("");
        flag->description(std::string(help).append("; --no-").append(name).append(" turns it off"));
      }
    } else {
      flag = subcommand.add_option_function<std::string>("--" + name, record, help);
      flag->type_name(placeholder(spec.kind));
    }
    flag->take_last()->group("Collector options");
  }
}

std::string OptionFlags::export_to_environment() const {
  runtime::Options options;
  if (const char* inherited = std::getenv("GLEANER_OPTIONS")) {
    refuse(runtime::parse_options(inherited, options), "GLEANER_OPTIONS: ");
  }
  for (const auto& [spec, value] : given_) refuse(set_option(*spec, value, options));
  refuse(check_options(options));
  try {
    // At exit it would be too late to mend the file. A name with %p in it is not known yet.
    if (std::strchr(options.suppressions.data(), '%') == nullptr)
      inspect::check_suppressions(options.suppressions.data());
  } catch (const std::runtime_error& error) {
    throw Failure(error.what(), kUsageStatus);
  }
  std::string text = clean_form(options);
  if (text.empty()) {
    unsetenv("GLEANER_OPTIONS");
  } else {
    setenv("GLEANER_OPTIONS", text.c_str(), 1);
  }
  return text;
}

bool is_toggle_word(std::string_view word) { return runtime::words::among(word, "on|off"); }

Duration duration_argument(const std::string& flag, const std::string& text) {
  const auto duration = runtime::parse_duration(text, std::chrono::seconds(1));
  if (!duration || *duration <= Duration::zero()) {
    throw Failure(flag + " cannot be '" + text + "': it takes a time such as 500ms, 30s or 10min", kUsageStatus);
  }
  return *duration;
}

}  // namespace gleaner::tools
