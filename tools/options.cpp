// gleaner options: lists the option table, for a terminal or for docs/options.md.
#include <iomanip>
#include <iostream>
#include <memory>

#include "runtime/base/option_parser.hpp"
#include "tools/command.hpp"

namespace gleaner::tools {
namespace {

int list_options(bool markdown) {
  if (markdown)
    std::cout << "| Option | Values | Default | Meaning | At run time | In HotSpot |\n|---|---|---|---|---|---|\n";
  for (const runtime::OptionSpec& spec : runtime::option_table()) {
    const std::string values = describe_values(spec).c_str();
    const std::string usual = spec.load != nullptr ? format_value(spec, spec.load({})).c_str() : "none";
    if (markdown) {
      std::cout << "| `" << spec.name << "` | " << values << " | " << usual << " | " << spec.help << " | "
                << (spec.why_fixed.empty() ? "yes" : "no") << " | " << spec.counterpart << " |\n";
    } else {
      std::cout << std::left << std::setw(20) << spec.name << spec.help << '\n'
                << std::setw(20) << "" << values << " (default " << usual << ")\n";
    }
  }
  return 0;
}

Command::Action define_options(CLI::App& app) {
  auto markdown = std::make_shared<bool>(false);
  app.add_flag("--markdown", *markdown, "Print a Markdown table");
  return [markdown] { return list_options(*markdown); };
}

const Command kOptionsCommand("options", "List what GLEANER_OPTIONS can hold", define_options);

}  // namespace
}  // namespace gleaner::tools
