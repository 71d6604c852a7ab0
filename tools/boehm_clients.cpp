#include "tools/boehm_clients.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <map>
#include <set>

#include "tools/command.hpp"
#include "tools/environment.hpp"
#include "tools/installation.hpp"
#include "tools/program_file.hpp"

namespace gleaner::tools {
namespace {

/// What the loader says of `binary`, without running any of it, a line at a time. With `bind`, that includes each
/// symbol that it cannot find.
std::vector<std::string> ask_loader(const std::filesystem::path& binary, bool bind) {
  std::vector<const char*> variables{"LD_TRACE_LOADED_OBJECTS=1"};
  if (bind) variables.insert(variables.end(), {"LD_BIND_NOW=1", "LD_WARN=1"});
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view text = *variable;
    if (text.starts_with("LD_LIBRARY_PATH=") || text.starts_with("LD_PRELOAD=")) variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  const std::array<const char*, 3> arguments{"/lib64/ld-linux-x86-64.so.2", binary.c_str(), nullptr};

  const int output = memfd_create("loader", MFD_CLOEXEC);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
  pid_t child = 0;
  const int error = output < 0
                        ? errno
                        : posix_spawn(&child, arguments[0], &files, nullptr, const_cast<char**>(arguments.data()),
                                      const_cast<char**>(variables.data()));
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw Failure("cannot ask the loader about " + binary.string() + ": " + std::strerror(error));
  waitpid(child, nullptr, 0);

  std::ifstream text("/proc/self/fd/" + std::to_string(output));
  close(output);
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

/// From lines of the form "undefined symbol: NAME\t(OBJECT)".
std::string describe_missing_imports(const std::vector<std::string>& report) {
  constexpr std::string_view kLead = "undefined symbol: ";
  std::map<std::string, std::set<std::string>> by_object;
  for (const std::string& line : report) {
    const std::size_t tab = line.find("\t(");
    if (!line.starts_with(std::string(kLead) + "GC_") || tab == std::string::npos) continue;
    by_object[line.substr(tab + 2, line.size() - tab - 3)].insert(line.substr(kLead.size(), tab - kLead.size()));
  }
  std::string text;
  for (const auto& [object, symbols] : by_object) {
    text += "\n  " + object + " imports";
    for (const std::string& symbol : symbols) text += ' ' + symbol;
  }
  return text;
}

}  // namespace

void substitute_libgc(const std::filesystem::path& program) {
  const std::filesystem::path ours = installed_file("../lib/gleaner/libgc.so.1");
  if (ours.string().find_first_of(":;") != std::string::npos) return;  // Then nothing can be preloaded either.
  prepend_to_variable("LD_LIBRARY_PATH", ours.parent_path());

  // $ORIGIN counts from where the file really is.
  std::error_code unreadable;
  const std::filesystem::path binary = std::filesystem::canonical(binary_behind(program), unreadable);
  if (unreadable) return;
  const std::vector<std::string> libraries = ask_loader(binary, false);
  const auto found = std::find_if(libraries.begin(), libraries.end(),
                                  [](const std::string& line) { return line.starts_with("\tlibgc.so.1 => "); });
  if (found == libraries.end()) return;
  if (found->find(" => " + ours.string() + " (") == std::string::npos) {
    // An RPATH comes before LD_LIBRARY_PATH, but a preloaded library answers to its name first.
    if (ours.string().find(' ') != std::string::npos)
      throw Failure(program.string() +
                    " has an RPATH to another libgc.so.1; install Gleaner under a path without spaces");
    prepend_to_variable("LD_PRELOAD", ours);
  }
  if (const std::string missing = describe_missing_imports(ask_loader(binary, true)); !missing.empty()) {
    throw Failure("cannot run " + program.string() +
                      ": it uses parts of Boehm's collector that Gleaner does not provide" + missing,
                  kCannotRunStatus);
  }
}

}  // namespace gleaner::tools
