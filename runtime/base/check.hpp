// Assertions in three grades, and the facts about the calling thread that they most often ask for.
//
//   GLEANER_REQUIRE      is always on. Use it off the fast paths, where going on could free a live object.
//   GLEANER_CHECK        is on when GLEANER_CHECKS is defined, as it is in CI. It must take constant time.
//   GLEANER_CHECK_SLOW   is on when GLEANER_CHECKS is 2 or more. It may walk a block or a list.
//
// Each takes a condition and a sentence that says what must hold. A check that is off is compiled but not evaluated.
#pragma once

#include <atomic>

#include "platform/message.hpp"
#include "runtime/base/no_stop.hpp"

namespace gleaner::runtime {

#ifdef GLEANER_CHECKS
inline constexpr int kCheckLevel = GLEANER_CHECKS;
#else
inline constexpr int kCheckLevel = 0;
#endif

namespace check_detail {

[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool has_collector_lock = false;
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool is_collector_thread = false;
/// Only the thread that stops the world writes this. Its helpers are ordered after it by the job that they take.
inline constinit std::atomic<bool> is_world_stopped{false};

[[noreturn, gnu::cold, gnu::noinline]] inline void fail(const char* message, const char* condition, const char* file,
                                                        int line) {
  platform::fatal("internal error at %s:%d: %s (`%s` is false)", file, line, message, condition);
}

}  // namespace check_detail

/// Whether this very thread holds the collector lock. The workers that help it do not.
inline bool holds_collector_lock() { return check_detail::has_collector_lock; }
inline void set_holds_collector_lock(bool holds) { check_detail::has_collector_lock = holds; }

/// Whether the program's threads are stopped. The collector's workers get the same answer as the thread that they help.
inline bool is_in_pause() { return check_detail::is_world_stopped.load(std::memory_order_relaxed); }
inline void set_in_pause(bool stopped) { check_detail::is_world_stopped.store(stopped, std::memory_order_relaxed); }

inline bool is_in_no_stop() { return gate.depth != 0; }

/// Whether a pause could stop this thread here, in which case it must hold none of the runtime's locks.
inline bool can_be_stopped() { return !is_in_no_stop() && !check_detail::is_collector_thread; }
inline void set_is_collector_thread(bool is_one) { check_detail::is_collector_thread = is_one; }

}  // namespace gleaner::runtime

#define GLEANER_CHECK_AT_LEVEL(level, condition, message)                                         \
  (::gleaner::runtime::kCheckLevel < (level) || __builtin_expect(static_cast<bool>(condition), 1) \
       ? void()                                                                                   \
       : ::gleaner::runtime::check_detail::fail(message, #condition, __FILE__, __LINE__))

#define GLEANER_REQUIRE(condition, message) GLEANER_CHECK_AT_LEVEL(0, condition, message)
#define GLEANER_CHECK(condition, message) GLEANER_CHECK_AT_LEVEL(1, condition, message)
#define GLEANER_CHECK_SLOW(condition, message) GLEANER_CHECK_AT_LEVEL(2, condition, message)
