// The calls that set signal handlers and their stacks.

#include <csignal>
#include <cstring>

#include "entry/libc.hpp"
#include "runtime/threads/program_signals.hpp"

namespace gleaner::entry {
namespace {

using platform::SignalHandler;
using runtime::HandlerSwap;
using Action = struct sigaction;

int change_action(int (*next)(int, const Action*, Action*), int signal, const Action* wanted, Action* previous) {
  Action action = wanted != nullptr ? *wanted : Action{};
  const HandlerSwap swap(signal, action.sa_sigaction, (action.sa_flags & SA_SIGINFO) != 0);
  action.sa_sigaction = swap.for_kernel();
  // A mask filled by memset would hold up pauses while the handler runs.
  action.sa_mask.__val[0] &= platform::kAllButStop;
  const int result = next(signal, wanted != nullptr ? &action : nullptr, previous);
  if (result == 0 && previous != nullptr) previous->sa_sigaction = swap.for_program(previous->sa_sigaction);
  return result;
}

SignalHandler change_handler(SignalHandler (*next)(int, SignalHandler), int signal, SignalHandler handler) {
  const HandlerSwap swap(signal, handler);
  return swap.for_program(next(signal, swap.for_kernel()));
}

}  // namespace

#define GLEANER_WRAP_SIGACTION(name)                                            \
  GLEANER_WRAP(int, name, int signal, const Action* wanted, Action* previous) { \
    return change_action(GLEANER_NEXT(name), signal, wanted, previous);         \
  }
GLEANER_WRAP_SIGACTION(sigaction)
GLEANER_WRAP_SIGACTION(__sigaction)

#define GLEANER_WRAP_SIGNAL(name)                                        \
  GLEANER_WRAP(SignalHandler, name, int signal, SignalHandler handler) { \
    return change_handler(GLEANER_NEXT(name), signal, handler);          \
  }
GLEANER_WRAP_SIGNAL(signal)
GLEANER_WRAP_SIGNAL(bsd_signal)
GLEANER_WRAP_SIGNAL(ssignal)
GLEANER_WRAP_SIGNAL(sysv_signal)
GLEANER_WRAP_SIGNAL(__sysv_signal)
GLEANER_WRAP_SIGNAL(sigset)

GLEANER_WRAP(int, sigaltstack, const stack_t* next, stack_t* previous) {
  return static_cast<int>(with_errno(runtime::change_program_signal_stack(next, previous)));
}

}  // namespace gleaner::entry
