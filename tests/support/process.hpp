// Helpers for tests that run other programs.
#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "platform/units.hpp"

namespace gleaner::test {

/// A fresh folder that goes away with this object.
class Scratch {
 public:
  Scratch() { EXPECT_NE(mkdtemp(path_.data()), nullptr); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(path_); }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_ = testing::TempDir() + "gleaner-XXXXXX";
};

inline std::string read_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

struct Outcome {
  /// This is the exit status, or the negated number of the signal that ended the program.
  int status = 0;
  std::string out;
  std::string err;
  /// This is at least the resident size of the calling test.
  Bytes peak_memory = 0;
  pid_t pid = 0;
};

inline std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << "status " << outcome.status << "\nstdout: " << outcome.out << "\nstderr: " << outcome.err;
}

/// Starts a command, whose streams `redirect` sets up. As in a shell, leading NAME=VALUE words set its environment.
template <class Redirect>
pid_t spawn(std::vector<std::string> command, Redirect redirect) {
  command.insert(command.begin(), "env");
  std::vector<char*> arguments(command.size() + 1);
  std::transform(command.begin(), command.end(), arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  redirect(&files);
  pid_t child = 0;
  const int error = posix_spawnp(&child, "env", &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw std::system_error(error, std::generic_category(), "posix_spawn");
  return child;
}

/// Waits for a child to end, and leaves the outcome's streams empty.
inline Outcome wait_for_child(pid_t child) {
  int status = 0;
  rusage usage{};
  EXPECT_EQ(wait4(child, &status, 0, &usage), child);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), "", "",
          static_cast<Bytes>(usage.ru_maxrss) * 1_KiB, child};
}

/// Runs a command to its end. Leading NAME=VALUE words set its environment.
inline Outcome run(std::vector<std::string> command) {
  const Scratch scratch;
  Outcome outcome = wait_for_child(spawn(std::move(command), [&](posix_spawn_file_actions_t* files) {
    posix_spawn_file_actions_addopen(files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(files, STDOUT_FILENO, (scratch / "out").c_str(), O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_addopen(files, STDERR_FILENO, (scratch / "err").c_str(), O_WRONLY | O_CREAT, 0600);
  }));
  outcome.out = read_file(scratch / "out");
  outcome.err = read_file(scratch / "err");
  return outcome;
}

}  // namespace gleaner::test
