// Sections of code that neither a pause nor a signal handler of the program can interrupt.
#pragma once

#include <atomic>
#include <cstdint>

namespace gleaner::runtime {

/// Written only by its own thread and that thread's signal handlers.
struct Gate {
  /// Open NoStops.
  volatile std::uint32_t depth;
  /// Nonzero while entering or leaving a NoStop needs more: see Attention in runtime/threads/safe_region.hpp.
  volatile std::uint32_t attention;
};
[[gnu::tls_model("initial-exec")]] extern constinit thread_local Gate gate;

/// These two hooks handle the unusual cases. runtime/threads/safe_region.cpp defines them.
void attend_on_entry();
void attend_on_exit();

/// While one lives, neither a pause nor the program's signal handlers interrupt this thread. It nests. Its holder must
/// not wait for a pause or for the collector lock. Leaves a safe region first.
class [[nodiscard]] NoStop {
 public:
  NoStop() {
    gate.depth = gate.depth + 1;
    if (gate.attention != 0) [[unlikely]] {
      attend_on_entry();
    }
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  ~NoStop() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    gate.depth = gate.depth - 1;
    if (gate.attention != 0) [[unlikely]] {
      attend_on_exit();
    }
  }
  NoStop(const NoStop&) = delete;
  NoStop& operator=(const NoStop&) = delete;
};

/// A NoStop for malloc and free, which then make no call and so save no registers. It fails if anything is unusual.
[[nodiscard, gnu::always_inline]] inline bool try_enter_no_stop() {
  if ((gate.depth | gate.attention) != 0) return false;
  gate.depth = 1;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return true;
}
/// If it gives false, the caller must open and close a NoStop before it returns to the program.
[[nodiscard, gnu::always_inline]] inline bool leave_no_stop() {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  gate.depth = 0;
  return gate.attention == 0;
}

}  // namespace gleaner::runtime
