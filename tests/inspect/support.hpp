// Starts the programs that the tests look into, and runs the command on them.
#pragma once

#include <gmock/gmock.h>

#include <chrono>
#include <csignal>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <regex>

#include "tests/support/process.hpp"

namespace gleaner::test {

using Json = nlohmann::json;
using Words = std::vector<std::string>;
using testing::HasSubstr;
using testing::Not;

inline const std::string kPrograms = GLEANER_BINARY_DIR "/tests/inspect";
inline const std::string kSubject = kPrograms + "/inspect_subject";

/// Searches with an ECMAScript pattern. GoogleTest's own are POSIX ones, in which a dot also matches a newline.
MATCHER_P(Shows, pattern, "has a match for " + testing::PrintToString(pattern)) {
  return std::regex_search(std::string(arg), std::regex(pattern));
}

/// Gives each match of `pattern` as its groups, of which the first is the whole match.
inline std::vector<Words> matches(const std::string& text, const std::string& pattern) {
  const std::regex expression(pattern);
  std::vector<Words> all;
  for (std::sregex_iterator match(text.begin(), text.end(), expression), end; match != end; ++match) {
    all.emplace_back(match->begin(), match->end());
  }
  return all;
}

inline std::string replaced(const std::string& text, const std::string& pattern, const std::string& replacement) {
  return std::regex_replace(text, std::regex(pattern), replacement);
}

inline Words split(const std::string& text, char separator = '\n') {
  std::istringstream stream(text);
  Words parts;
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

inline Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline std::string write_file(const std::string& path, const std::string& contents) {
  std::ofstream(path) << contents;
  return path;
}

inline Outcome try_command(const Words& words) { return run(Words{GLEANER_COMMAND} + words); }

/// Gives the output of a subcommand that must succeed.
inline std::string command(const Words& words) {
  const Outcome outcome = try_command(words);
  EXPECT_EQ(outcome.status, 0) << outcome;
  return outcome.out;
}

inline void expect_refused(const Outcome& outcome, const std::string& pattern) {
  EXPECT_EQ(outcome.status, 1) << outcome;
  EXPECT_THAT(outcome.err, Shows(pattern));
}

inline Json counters_of(const std::string& pid) { return Json::parse(command({"stat", pid, "--json"})); }

/// Renders a trace as a report, and gives the page.
inline std::string report_of(const std::string& trace) {
  command({"report", trace, "-o", trace + ".html"});
  return read_file(trace + ".html");
}

/// Holds a count of objects, and their bytes.
using Row = std::pair<long, long>;
using Histogram = std::map<std::string, Row>;

inline Histogram histogram(const std::string& source) {
  const Json table = Json::parse(command({"histo", source, "--json"}));
  Histogram rows;
  for (const Json& row : table.at("types")) rows[row.at("name")] = Row(row.at("objects"), row.at("bytes"));
  return rows;
}

/// Gives "file:line" for the line of a test program that ends in the comment LINE:name.
inline std::string place(const std::string& file, const std::string& name) {
  const Words lines = split(read_file(GLEANER_SOURCE_DIR "/tests/inspect/" + file));
  const auto line =
      std::ranges::find_if(lines, [&](const std::string& text) { return text.ends_with("LINE:" + name); });
  return file + ":" + std::to_string(line - lines.begin() + 1);
}

/// Waits for `condition`, and gives false if it did not come to hold.
[[nodiscard]] inline bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  for (; !condition(); usleep(2000)) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

/// A program that runs beside the test, and is killed at the end of its scope.
class Process {
 public:
  explicit Process(const Words& words) {
    std::array<int, 2> input{}, output{};
    EXPECT_EQ(pipe2(input.data(), O_CLOEXEC) | pipe2(output.data(), O_CLOEXEC), 0);
    id_ = spawn(words, [&](posix_spawn_file_actions_t* files) {
      posix_spawn_file_actions_adddup2(files, input[0], STDIN_FILENO);
      posix_spawn_file_actions_adddup2(files, output[1], STDOUT_FILENO);
      posix_spawn_file_actions_addopen(files, STDERR_FILENO, (scratch_ / "err").c_str(), O_WRONLY | O_CREAT, 0600);
    });
    close(input[0]);
    close(output[1]);
    input_ = input[1];
    output_ = output[0];
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() {
    if (!outcome_) send(SIGKILL);
    wait();
    close(output_);
  }

  [[nodiscard]] std::string pid() const { return std::to_string(id_); }
  void send(int signal) const { kill(id_, signal); }

  /// Reads a field of its status file in /proc.
  [[nodiscard]] std::string status(const std::string& field) const {
    return matches(read_file("/proc/" + pid() + "/status"), "\n" + field + ":\\s*(.*)").at(0)[1];
  }
  [[nodiscard]] bool is_in_state(char state) const { return status("State")[0] == state; }
  [[nodiscard]] bool comes_to_state(char state) const {
    return eventually([&] { return is_in_state(state); });
  }

  /// Closes its input, which tells the test programs to finish, and waits for its end.
  const Outcome& wait() {
    if (!outcome_) {
      close(input_);
      outcome_ = wait_for_child(id_);
      outcome_->err = read_file(scratch_ / "err");
    }
    return *outcome_;
  }
  void expect_success() { EXPECT_EQ(wait().status, 0) << wait(); }

 protected:
  /// Gives nothing at the end of its output.
  [[nodiscard]] std::optional<std::string> read_line() const {
    std::string line;
    for (char next = 0; read(output_, &next, 1) == 1; line += next) {
      if (next == '\n') return line;
    }
    return {};
  }

 private:
  Scratch scratch_;
  pid_t id_;
  int input_, output_;
  std::optional<Outcome> outcome_;
};

/// A program to look into. The constructor returns once it has printed "ready".
class Target : public Process {
 public:
  explicit Target(const Words& words) : Process(words) {
    for (std::optional<std::string> line; (line = read_line()) != "ready"; said.push_back(*line)) {
      if (!line) throw std::runtime_error("the program ended before it was ready: " + wait().err);
    }
  }

  /// These are the lines that came before "ready".
  Words said;
};

}  // namespace gleaner::test
