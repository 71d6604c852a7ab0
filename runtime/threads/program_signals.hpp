// The program's signal handlers. They may allocate or jump away, so none runs in a NoStop or a safe region: the kernel
// calls a trampoline, which puts the handler off or leaves the region first.
#pragma once

#include <pthread.h>
#include <ucontext.h>

#include <cerrno>

#include "platform/function_ref.hpp"
#include "platform/signals.hpp"

namespace gleaner::runtime {

/// While one lives, this thread runs none of the program's handlers and cannot be cancelled. It keeps errno.
class [[nodiscard]] Undisturbed {
 public:
  Undisturbed();
  ~Undisturbed();
  Undisturbed(const Undisturbed&) = delete;
  Undisturbed& operator=(const Undisturbed&) = delete;

  /// Runs `action` with the kept errno, and keeps what it leaves there.
  void run_with_errno(FunctionRef<void()> action) {
    errno = errno_;
    action();
    errno_ = errno;
  }

 private:
  platform::SignalSet mask_ = platform::set_signal_mask(platform::kAllButStop);
  int errno_ = errno;
  int cancel_state_ = 0;
};

/// Swaps the program's handler for a trampoline, around one call that changes a signal's action.
class HandlerSwap {
 public:
  /// `handler` may be SIG_DFL or the like. Leave it out if the call only asks.
  explicit HandlerSwap(int signal, platform::SignalHandler handler = nullptr, bool takes_info = false);
  [[nodiscard]] platform::SignalHandler for_kernel() const { return for_kernel_; }
  /// Translates the handler that the call reported as the previous one.
  [[nodiscard]] platform::SignalHandler for_program(platform::SignalHandler reported) const;

 private:
  platform::SignalHandler for_kernel_;
  platform::SignalHandler previous_plain_ = nullptr;
  platform::SignalHandler previous_with_info_ = nullptr;
};

/// Does what sigaltstack does, while the kernel keeps the runtime's own stack. Gives zero or a negated errno.
long change_program_signal_stack(const stack_t* next, stack_t* previous);

/// Whether the program's calls to sigaction reach us. They do not if libc comes before this library in the search
/// order, and then the program's code is never in a safe region.
bool handlers_are_wrapped();
void note_that_handlers_are_wrapped();

/// Runs the handlers that a NoStop has put off. The caller is outside any NoStop.
void run_deferred_handlers();
/// Forgets those handlers in the child of a fork, since the signals were sent to the parent.
void drop_deferred_handlers();
bool is_in_program_handler();

}  // namespace gleaner::runtime
