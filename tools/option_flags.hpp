// The runtime's options as flags of a subcommand.
#pragma once

#include <string>
#include <vector>

#include "runtime/base/option_parser.hpp"
#include "tools/command.hpp"

namespace gleaner::tools {

class OptionFlags {
 public:
  /// Adds a flag for each row of the option table. This object must outlive parsing.
  void add_to(CLI::App& subcommand);
  /// Puts the flags into this process's GLEANER_OPTIONS, over what it held, in the clean form. Gives that text.
  std::string export_to_environment() const;

 private:
  std::vector<std::pair<const runtime::OptionSpec*, std::string>> given_;
};

/// "on" or "off", which may follow a toggle's flag as a word of its own. `true` and `yes` name programs.
bool is_toggle_word(std::string_view word);
/// For a flag such as `--every 1s`. A bare number counts seconds.
Duration duration_argument(const std::string& flag, const std::string& text);

}  // namespace gleaner::tools
