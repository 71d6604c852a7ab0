// The runtime's own threads. They block the program's signals and start on demand. glibc does not count them, so the
// process ends with the program's last thread, and they leave around calls that would notice them, such as unshare.
#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <utility>

#include "platform/function_ref.hpp"
#include "platform/sync.hpp"

namespace gleaner::runtime {

class ServiceThread {
 public:
  enum class Role : std::uint8_t {
    collector,  // Pauses neither stop nor scan it.
    program,    // It runs the program's code, so pauses stop and scan it. Its wait() is a safe region.
  };
  /// Loops on wait(), and returns when that gives false. That can happen at any time, even just after a wake(), so
  /// nobody may wait for work that the thread has not yet taken on. The body is run again if the thread comes back.
  using Body = void (*)(ServiceThread& self);

  constexpr ServiceThread(const char* name, Role role, Body body) : name_(name), role_(role), body_(body) {}
  /// Makes an array of threads that are all alike.
  template <std::size_t Count>
  static constexpr std::array<ServiceThread, Count> array_of(const char* name, Role role, Body body) {
    return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return std::array{(void(Index), ServiceThread(name, role, body))...};
    }
    (std::make_index_sequence<Count>());
  }

  /// Starts the thread unless it runs: the first time, after it left, and after a fork. Says whether it runs.
  /// This calls malloc, so the caller holds no lock of the runtime, is outside any NoStop and is not the collector.
  bool start();
  [[nodiscard]] bool running() const;
  /// Makes the current or the next wait() return. It is safe anywhere, and cheap if the thread is not asleep.
  void wake();
  /// The body calls this to sleep until wake() or the timeout. It gives false once the thread must leave.
  bool wait(Duration timeout = platform::kForever);
  /// Whether the caller is this thread.
  [[nodiscard]] bool is_current() const;

  /// Whether the caller is inside start(), which allocates.
  static bool is_starting_one();
  /// Runs `action` while no service thread exists. With `restart`, those that left then start again. It has the
  /// conditions of start(), and errno is as `action` left it. The program's signals are blocked meanwhile.
  static void without_any(bool restart, FunctionRef<void()> action);
  /// Passes glibc's descriptors of the collector threads, which point to memory from calloc. The world is stopped.
  static void for_each_descriptor(FunctionRef<void(Range)> visit);

 private:
  enum class Phase : std::uint8_t { absent, changing, running, finished };

  static void* main(void* self);
  /// Says whether all of the program's threads have ended. If glibc's count of threads cannot be adjusted, the service
  /// threads leave once that holds, and the last of them calls exit.
  static bool are_all_that_is_left();
  [[nodiscard]] Phase phase() const;
  void set_phase(Phase phase);
  bool change_phase(Phase from, Phase to);
  void create();
  void join();
  void dismiss(Instant deadline);

  const char* name_;
  Role role_;
  Body body_;
  /// The low bits hold the phase, and the others the process generation. So a forked child finds the thread absent.
  std::atomic<std::uint64_t> status_{0};
  platform::Futex wake_state_{0};
  std::atomic<bool> must_leave_{false};
  /// This is set while the thread is in its body.
  std::atomic<pid_t> id_{0};

  // These belong to whoever set the phase to `changing`.
  pid_t last_id_ = 0;
  pthread_t handle_ = 0;
  Range stack_;
  ServiceThread* next_ = nullptr;
  bool listed_ = false;
  std::atomic<bool> comes_back_{false};
};

}  // namespace gleaner::runtime
