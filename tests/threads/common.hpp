// What the tests of threads share.
#pragma once

#include <semaphore.h>
#include <unistd.h>

#include <functional>
#include <string>

#include "tests/support/collecting.hpp"
#include "tests/support/rerun.hpp"

namespace gleaner::test {

/// Reads a field of a thread's status file.
inline std::string task_status(pid_t thread, const std::string& label) {
  std::ifstream status("/proc/self/task/" + std::to_string(thread) + "/status");
  std::string word;
  while (status >> word && word != label) {
  }
  status >> word;
  return word;
}

/// The result goes up whenever the thread is woken and sleeps again.
inline std::string times_slept(pid_t thread) { return task_status(thread, "voluntary_ctxt_switches:"); }

/// Runs `body`, and waits until it sleeps.
class Sleeper {
 public:
  explicit Sleeper(const std::function<void()>& body)
      : thread_([this, body] {
          id_ = gettid();
          body();
        }) {
    while (id_ == 0) usleep(100);
    wait_until_asleep();
  }

  void wait_until_asleep() const {
    for (std::string seen; task_status(id_, "State:") != "S" || std::exchange(seen, times_slept(id_)) != seen;) {
      usleep(2000);
    }
  }

  /// Says whether a collection left it asleep.
  [[nodiscard]] bool sleeps_through_collection() const {
    const std::string before = times_slept(id_);
    collect_fully();
    wait_until_asleep();
    return times_slept(id_) == before;
  }

  pthread_t handle() { return thread_.native_handle(); }

 private:
  std::atomic<pid_t> id_{0};
  std::jthread thread_;
};

/// Collects without a break for as long as it lives.
class BusyCollector {
  std::jthread thread_{[](const std::stop_token& stop) {
    do {
      collect_fully();
    } while (!stop.stop_requested());
  }};
};

class Pipe {
 public:
  Pipe() { EXPECT_EQ(pipe(ends_.data()), 0); }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    for (const int end : ends_) close(end);
  }
  [[nodiscard]] int read_end() const { return ends_[0]; }
  void post() const { EXPECT_EQ(write(ends_[1], "x", 1), 1); }

 private:
  std::array<int, 2> ends_{};
};

}  // namespace gleaner::test
