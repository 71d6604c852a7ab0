// Stopping the program's threads.
#pragma once

#include <sys/types.h>
#include <ucontext.h>

#include <atomic>
#include <cstdint>
#include <span>

#include "platform/function_ref.hpp"
#include "platform/units.hpp"

namespace gleaner::runtime {

/// Written only by its own thread and that thread's signal handlers.
struct Gate {
  /// Open NoStops.
  volatile std::uint32_t depth;
  /// Nonzero while entering or leaving a NoStop needs more: see Attention in runtime/threads/safe_region.hpp.
  volatile std::uint32_t attention;
};
[[gnu::tls_model("initial-exec")]] extern constinit thread_local Gate gate;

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

/// One program thread during a pause, the collecting thread included if it is one.
struct StoppedThread {
  pid_t id;
  /// Stopped by the signal at an arbitrary instruction. `context` is then the signal frame's, with its xsave area.
  /// Otherwise it stands at a call, and only the callee-saved registers in `context` count.
  bool interrupted;
  const ucontext_t* context;
  /// The arguments of the blocking call that it is in.
  std::span<const Word> arguments;
  /// The stack that it was created with, TLS and thread descriptor included. Empty when unknown.
  Range stack;
  /// Nonzero in a safe region, and the same in two pauses only if the thread stayed in that region between them.
  /// Other threads and the kernel may still have written to its stack.
  std::uint64_t idle_ticket;
};

/// Runs `body` as the collector: outside any safe region, with the program's signals blocked, errno preserved, and on a
/// stack of our own, so that it leaves no stale words and cannot overflow a fiber. The caller's context is published
/// as in a safe region, so other threads' pauses neither signal nor wait for it, and `body` may wait for them. The
/// thread may take the runtime's locks in `body` only while it holds the collector lock. Nests.
void run_as_collector(FunctionRef<void()> body);

/// Installs the stop signal's handler, by which tools also attach. Call it again after a thread has been created.
void keep_stop_signal();

/// Stops every program thread. Call it in run_as_collector() or on a collector thread, holding the collector lock.
/// Gives null, or why the world could not be stopped, in which case every thread is running again.
const char* stop_world();
std::span<const StoppedThread> stopped_threads();
void resume_world();

/// In a pause: what only the threads' records hold, such as alternate stacks and the values of deferred signals.
void for_each_thread_record_root(FunctionRef<void(Range)> visit);

/// In a pause: whether `address` lies where a stopped thread would take a signal. Such memory is dead, and may change
/// during the pause, since a signal's frame is written before the thread waits.
bool is_room_for_signal_frames(Address address);

/// Takes the locks of the thread registry and the service threads. The caller holds the collector lock, in a NoStop.
void lock_threads_for_fork();
/// In the child this also forgets every other thread.
void unlock_threads_after_fork(bool in_child);

}  // namespace gleaner::runtime
