// The clock, futexes and a lock. All work before constructors run and inside signal handlers.
#pragma once

#include <atomic>
#include <climits>
#include <cstdint>

#include "platform/units.hpp"
#include "platform/x86_64/processor.hpp"

namespace gleaner::platform {

inline constexpr Duration kForever = Duration::max();

Instant now();
/// How long the calling thread has run.
Duration thread_time();
/// The same, summed over all threads.
Duration process_time();
void yield_processor();

using Futex = std::atomic<std::uint32_t>;
/// Sleeps while `futex` holds `expected`. May return early, so callers loop. By default it looks again each second,
/// since a seccomp filter that arrives meanwhile may refuse the wake.
void futex_wait(const Futex& futex, std::uint32_t expected, Duration timeout = std::chrono::seconds(1));
void futex_wake(const Futex& futex, int waiters = INT_MAX);

/// Spins briefly, then sleeps. A program thread holds one only inside a NoStop, so no stopped thread owns one.
class Lock {
 public:
  bool try_lock() {
    std::uint32_t expected = kOpen;
    return state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire);
  }
  void lock() {
    if (!try_lock()) wait_and_lock();
  }
  void unlock() {
    if (state_.exchange(kOpen, std::memory_order_release) == kAwaited) futex_wake(state_, 1);
  }

 private:
  static constexpr std::uint32_t kOpen = 0, kHeld = 1, kAwaited = 2;
  void wait_and_lock();
  Futex state_{kOpen};
};

template <class Lockable>
class [[nodiscard]] Locked {
 public:
  explicit Locked(Lockable& lock) : lock_(lock) { lock_.lock(); }
  ~Locked() { lock_.unlock(); }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;

 private:
  Lockable& lock_;
};

}  // namespace gleaner::platform
