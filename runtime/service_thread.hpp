// The runtime's own threads. They block the program's signals, start on demand, and leave when they would be noticed:
// before unshare or setns, and after the program's last thread.
#pragma once

#include <cstdint>

#include "platform/sync.hpp"

namespace gleaner::runtime {

class ServiceThread {
 public:
  enum class Role : std::uint8_t {
    collector,  // Never stopped and never scanned.
    program,    // Runs the program's code, so it is stopped and scanned. Its wait() is a safe region.
  };
  /// Loops on wait(), and returns when that gives false.
  using Body = void (*)(ServiceThread& self);

  constexpr ServiceThread(const char* name, Role role, Body body) : name_(name), role_(role), body_(body) {}

  /// Starts the thread unless it runs: the first time, after it left, and after a fork. False if it cannot run now.
  /// This calls malloc, so the caller holds no lock of the runtime, is outside any NoStop and is not the collector.
  bool start();
  [[nodiscard]] bool running() const;
  /// Makes the current or the next wait() return. Safe anywhere, and cheap if the thread is not asleep.
  void wake();
  /// For the body. Sleeps until wake() or the timeout. False once the thread must leave.
  bool wait(Duration timeout = platform::kForever);
  /// Whether the caller is this thread.
  [[nodiscard]] bool is_current() const;

 private:
  const char* name_;
  Role role_;
  Body body_;
};

}  // namespace gleaner::runtime
