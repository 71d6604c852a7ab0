// Single-steps the calling thread, while another thread collects at each instruction.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <climits>
#include <csignal>
#include <functional>
#include <thread>
#include <vector>

#include "platform/x86_64/context.hpp"
#include "tests/roots/mishaps.hpp"

namespace gleaner::test {

class Stepper {
 public:
  enum class Stop {
    at_instruction,  // The pause's signal arrives as the trap's handler returns.
    in_handler,      // The registers are then only in the program's own signal frame.
  };

  /// `collect` runs on the other thread.
  Stepper(Stop stop, std::function<void()> collect) : stop_(stop) {
    current = this;
    struct sigaction action {};
    action.sa_sigaction = on_trap;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGTRAP, &action, nullptr);
    collector_ = std::thread([this, collect = std::move(collect)] {
      for (;; ++served_) {
        while (asked_ == served_ && !finished_) nap();
        if (finished_) return;
        collect();
      }
    });
  }
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;
  ~Stepper() {
    finished_ = true;
    collector_.join();
  }

  /// Collects before the instructions of `body` from `first` to `last`, and gives how many times it did. Stepping ends
  /// early at a call to the runtime, which puts pauses off.
  template <class Body>
  int run(Body body, int first = 0, int last = INT_MAX) {
    platform::clear_dead_stack<16_KiB>();
    const int before = asked_;
    steps_ = 0;
    first_ = first;
    last_ = last;
    entered_runtime_ = false;
    set_trap_flag(kTrapFlag);
    body();
    set_trap_flag(0);
    wait_for_collector();
    return asked_ - before;
  }
  /// Steps into the runtime too, and asks for a pause at the `stride`th of its instructions that no call has come to
  /// yet. False if `body` had too few of those.
  template <class Body>
  bool run_to_new_instruction(Body body, int stride) {
    stride_ = stride;
    tried_.resize(runtime_.end - runtime_.begin);
    return run(body) != 0;
  }
  [[nodiscard]] bool entered_runtime() const { return entered_runtime_; }

 private:
  static constexpr greg_t kTrapFlag = 0x100;

  [[gnu::noinline]] static void set_trap_flag(greg_t flag) {
    asm volatile("pushfq\nandq %1, (%%rsp)\norq %0, (%%rsp)\npopfq" : : "r"(flag), "i"(~kTrapFlag) : "memory", "cc");
  }

  static void on_trap(int /*signal*/, siginfo_t* /*info*/, void* context) {
    current->step(static_cast<ucontext_t*>(context)->uc_mcontext);
  }

  /// Not through libc, where it would be a safe region.
  static void nap() {
    const timespec moment{0, 10000};
    platform::raw_syscall(SYS_nanosleep, &moment, nullptr);
  }

  void wait_for_collector() const {
    while (served_ != asked_) nap();
  }

  void step(mcontext_t& registers) {
    using platform::raw_syscall;
    const auto code = static_cast<std::uintptr_t>(registers.gregs[REG_RIP]);
    entered_runtime_ = code >= runtime_.begin && code < runtime_.end;
    if (tried_.empty()) {
      if (entered_runtime_ || steps_ == last_) registers.gregs[REG_EFL] &= ~kTrapFlag;
      if (entered_runtime_ || steps_++ < first_) return;
    } else {
      if (!entered_runtime_ || tried_[code - runtime_.begin]) return;
      tried_[code - runtime_.begin] = true;
      if (++new_instructions_ % stride_ != 0) return;
      registers.gregs[REG_EFL] &= ~kTrapFlag;
    }
    wait_for_collector();
    if (stop_ == Stop::in_handler) {
      ++asked_;
      return wait_for_collector();
    }
    std::uint64_t signals = ~std::uint64_t{0};
    raw_syscall(SYS_rt_sigprocmask, SIG_BLOCK, &signals, nullptr, sizeof signals);
    ++asked_;
    do {
      nap();
      raw_syscall(SYS_rt_sigpending, &signals, sizeof signals);
    } while (signals == 0 && served_ != asked_);
  }

  static inline Stepper* current = nullptr;
  Stop stop_;
  mishaps::Span runtime_ = mishaps::runtime_code();
  int steps_ = 0, first_ = 0, last_ = 0;
  bool entered_runtime_ = false;
  /// By offset in the runtime's code. It is empty unless the stepper goes there.
  std::vector<bool> tried_;
  /// The count starts anywhere, so that runs with a stride differ in where they pause.
  int new_instructions_ = testing::UnitTest::GetInstance()->random_seed();
  int stride_ = 1;
  std::atomic<int> asked_ = 0;
  std::atomic<int> served_ = 0;
  std::atomic<bool> finished_ = false;
  std::thread collector_;
};

}  // namespace gleaner::test
