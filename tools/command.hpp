// How a subcommand joins the gleaner command. Each has a file of its own, with one Command at namespace scope.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace gleaner::tools {

/// Ends the command with "gleaner: " and the message on standard error. Any other exception ends it with status 1.
struct Failure : std::runtime_error {
  explicit Failure(const std::string& message, int exit_status = 1) : runtime_error(message), status(exit_status) {}
  int status;
};

inline constexpr int kUsageStatus = 2;

class Command {
 public:
  /// Runs after parsing, and gives the exit status.
  using Action = std::function<int()>;
  /// Adds the subcommand's arguments. What they are stored in must outlive the call: share it with the action.
  using Define = Action (*)(CLI::App&);

  Command(const char* name, const char* purpose, Define define) : purpose_(purpose), define_(define) {
    all().emplace(name, this);
  }

  static std::map<std::string, const Command*>& all() {
    static std::map<std::string, const Command*> commands;
    return commands;
  }
  /// For a subcommand with positionals_at_end(): another program's command line, which CLI11 must not interpret.
  static std::vector<std::string>& program_words() {
    static std::vector<std::string> words;
    return words;
  }
  [[nodiscard]] const char* purpose() const { return purpose_; }
  Action define(CLI::App& subcommand) const { return define_(subcommand); }

 private:
  const char* purpose_;
  Define define_;
};

}  // namespace gleaner::tools
