#include "platform/sync.hpp"

#include <linux/futex.h>

#include <ctime>

#include "platform/seccomp.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {

Instant now() {
  // Time must still seem to pass, or a wait with a deadline would never end.
  static constinit std::atomic<long> readings{0};
  if (seccomp::forbids_clock.load(std::memory_order_relaxed)) [[unlikely]] {
    return Instant(Duration::max() / 2 + std::chrono::microseconds(++readings));
  }
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return Instant(std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec));
}

static Duration read_clock(clockid_t clock) {
  timespec time{};
  raw_syscall(SYS_clock_gettime, clock, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

Duration thread_time() { return read_clock(CLOCK_THREAD_CPUTIME_ID); }
Duration process_time() { return read_clock(CLOCK_PROCESS_CPUTIME_ID); }

void yield_processor() { raw_syscall(SYS_sched_yield); }

void futex_wait(const Futex& futex, std::uint32_t expected, Duration timeout) {
  if (timeout <= Duration::zero()) return;
  const auto seconds = std::chrono::floor<std::chrono::seconds>(timeout);
  const timespec limit{seconds.count(), (timeout - seconds).count()};
  raw_syscall(SYS_futex, &futex, FUTEX_WAIT_PRIVATE, expected, timeout == kForever ? nullptr : &limit);
}

void futex_wake(const Futex& futex, int waiters) { raw_syscall(SYS_futex, &futex, FUTEX_WAKE_PRIVATE, waiters); }

void Lock::wait_and_lock() {
  // The pauses grow, so that a busy holder keeps the lines that it works on for several turns. Together they come to
  // about the cost of sleeping and being woken.
  for (unsigned pauses = 16; pauses <= 256; pauses *= 2) {
    for (unsigned count = 0; count < pauses; ++count) spin_pause();
    if (state_.load(std::memory_order_relaxed) == kOpen && try_lock()) return;
  }
  while (state_.exchange(kAwaited, std::memory_order_acquire) != kOpen) futex_wait(state_, kAwaited);
}

}  // namespace gleaner::platform
