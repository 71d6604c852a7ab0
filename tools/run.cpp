// gleaner run: becomes the program, with the library preloaded. The process id, signals and status are the program's.
#include <unistd.h>

#include <cstring>
#include <memory>

#include "tools/boehm_clients.hpp"
#include "tools/command.hpp"
#include "tools/environment.hpp"
#include "tools/installation.hpp"
#include "tools/option_flags.hpp"
#include "tools/program_file.hpp"

namespace gleaner::tools {
namespace {

void preload(const std::filesystem::path& library) {
  // The loader has no quoting. It splits LD_PRELOAD at colons and spaces, and LD_LIBRARY_PATH at colons and semicolons.
  if (library.string().find_first_of(": ") == std::string::npos) return prepend_to_variable("LD_PRELOAD", library);
  if (library.string().find_first_of(":;") != std::string::npos) {
    throw Failure("the loader cannot preload " + library.string() + "; install it under a path without ':' or ';'");
  }
  prepend_to_variable("LD_LIBRARY_PATH", library.parent_path());
  prepend_to_variable("LD_PRELOAD", library.filename());
}

int run_program(const OptionFlags& options, std::vector<std::string> command) {
  if (command.empty()) throw Failure("name a program: gleaner run [options] -- PROGRAM [ARGUMENT...]", kUsageStatus);
  options.export_to_environment();
  const std::filesystem::path program = find_program(command.front());
  if (const auto obstacle = obstacle_to_preloading(program)) throw Failure(*obstacle, kCannotRunStatus);
  substitute_libgc(program);
  preload(installed_file("../lib/libgleaner.so"));

  std::vector<char*> arguments(command.size() + 1);
  std::transform(command.begin(), command.end(), arguments.begin(), [](std::string& word) { return word.data(); });
  execvp(program.c_str(), arguments.data());
  throw Failure("cannot run " + program.string() + ": " + std::strerror(errno), kCannotRunStatus);
}

Command::Action define_run(CLI::App& app) {
  auto options = std::make_shared<OptionFlags>();
  options->add_to(app);
  app.positionals_at_end();
  app.add_option("PROGRAM")->description("The program and its arguments");
  return [options] { return run_program(*options, Command::program_words()); };
}

const Command kRunCommand("run", "Run an unmodified program on the collector", define_run);

}  // namespace
}  // namespace gleaner::tools
