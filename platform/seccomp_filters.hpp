// Copies of the seccomp filters that the program has installed, and an interpreter that runs them as the kernel would.
#pragma once

#include <array>
#include <atomic>
#include <span>

#include "platform/seccomp.hpp"

namespace gleaner::platform::seccomp {

/// Any thread may use it at any time, since it takes no lock and makes no system call.
class FilterSet {
 public:
  /// This is the kernel's bound on all the filters of a thread, each of which it counts as four instructions longer.
  static constexpr std::size_t kMostInstructions = 32768;
  static constexpr std::size_t kMostFilters = 256;

  /// Obeys `filter` from before `install` runs, and drops it again if that gives false. Gives what `install` gave.
  bool add(std::span<const sock_filter> filter, FunctionRef<bool()> install);
  [[nodiscard]] bool permits(const Call& call) const;
  /// Says whether add() has never been called.
  [[nodiscard]] bool is_empty() const { return filters_used_.load(std::memory_order_relaxed) == 0; }

 private:
  struct Stored {
    /// The installing thread sets this with release once `code` is written. It clears it if the kernel refuses.
    std::atomic<bool> in_force;
    std::span<const sock_filter> code;
  };

  // Places in these arrays are claimed with fetch_add, and never reused.
  std::array<sock_filter, kMostInstructions> instructions_{};
  std::array<Stored, kMostFilters> filters_{};
  std::atomic<std::size_t> instructions_used_{0}, filters_used_{0};
  /// This counts the filters that found no place. While there is one, no call is permitted.
  std::atomic<unsigned> unread_filters_{0};
};

}  // namespace gleaner::platform::seccomp
