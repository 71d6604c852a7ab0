// The gleaner command: parses the arguments and runs one of the registered subcommands.
#include <iostream>

#include "runtime/base/option_words.hpp"
#include "tools/command.hpp"
#include "tools/option_flags.hpp"

namespace gleaner::tools {
namespace {

std::string nearest_name(const std::string& typed, const std::vector<std::string>& names) {
  return *std::min_element(names.begin(), names.end(), [&](const std::string& a, const std::string& b) {
    return runtime::words::distance(typed, a) < runtime::words::distance(typed, b);
  });
}

/// Refuses an unknown subcommand or long flag by name, and respells known flags as CLI11 wants them.
void tidy_arguments(const CLI::App& app, std::vector<std::string>& arguments) {
  if (arguments.empty() || arguments[0].starts_with('-')) return;
  if (!Command::all().contains(arguments[0])) {
    std::vector<std::string> commands;
    for (const auto& [name, command] : Command::all()) commands.push_back(name);
    throw Failure(
        "there is no command '" + arguments[0] + "'; the nearest is '" + nearest_name(arguments[0], commands) + "'",
        kUsageStatus);
  }
  const CLI::App& subcommand = *app.get_subcommand(arguments[0]);
  std::vector<std::string> flags;
  for (const CLI::Option* option : subcommand.get_options()) {
    flags.insert(flags.end(), option->get_lnames().begin(), option->get_lnames().end());
  }
  for (auto word = arguments.begin() + 1; word < arguments.end(); ++word) {
    if (subcommand.get_positionals_at_end() && (*word == "--" || !word->starts_with('-'))) {
      Command::program_words().assign(*word == "--" ? word + 1 : word, arguments.end());
      arguments.erase(word, arguments.end());
      return;
    }
    if (*word == "--") return;
    if (!word->starts_with("--")) continue;
    const std::string typed = word->substr(0, word->find('='));
    const std::string flag = "--" + nearest_name(typed, flags);
    if (!runtime::words::same(typed, flag)) {
      throw Failure(std::string("there is no flag '").append(typed).append("'; the nearest is '").append(flag) + "'",
                    kUsageStatus);
    }
    const bool has_value = typed.size() < word->size();
    word->replace(0, typed.size(), flag);
    if (has_value || word + 1 == arguments.end()) continue;
    if (subcommand.get_option(flag)->get_items_expected_min() > 0) {
      ++word;
    } else if (is_toggle_word(word[1])) {
      word->append("=").append(word[1]);
      arguments.erase(word + 1);
    }
  }
}

int dispatch(std::vector<std::string> arguments) {
  CLI::App app("Gleaner, a conservative garbage collector for C and C++", "gleaner");
  app.set_version_flag("--version", "gleaner " GLEANER_VERSION);
  app.get_formatter()->column_width(32);
  std::map<std::string, Command::Action> actions;
  for (const auto& [name, command] : Command::all()) {
    actions[name] = command->define(*app.add_subcommand(name, command->purpose()));
  }
  app.require_subcommand(1);
  if (arguments.empty() || arguments[0] == "help") {
    arguments.emplace_back("--help");
    if (arguments[0] == "help") arguments.erase(arguments.begin());
  }
  tidy_arguments(app, arguments);
  std::reverse(arguments.begin(), arguments.end());
  try {
    app.parse(arguments);
  } catch (const CLI::Success& success) {
    return app.exit(success);
  } catch (const CLI::ParseError& error) {
    throw Failure(std::string(error.what()) + " (see --help)", kUsageStatus);
  }
  return actions.at(app.get_subcommands().front()->get_name())();
}

}  // namespace
}  // namespace gleaner::tools

int main(int argc, char** argv) {
  try {
    return gleaner::tools::dispatch({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "gleaner: " << error.what() << '\n';
    const auto* failure = dynamic_cast<const gleaner::tools::Failure*>(&error);
    return failure != nullptr ? failure->status : 1;
  }
}
