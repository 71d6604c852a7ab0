#include "platform/signals.hpp"

#include <bit>

#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {
namespace {

constexpr int kStopCookie = 0x676c6e72;

}  // namespace

SignalSet set_signal_mask(SignalSet mask) {
  SignalSet previous = 0;
  raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &previous, sizeof mask);
  return previous;
}

SignalSet signal_mask() {
  SignalSet mask = 0;
  raw_syscall(SYS_rt_sigprocmask, SIG_BLOCK, nullptr, &mask, sizeof mask);
  return mask;
}

SignalAction signal_action(int signal) {
  SignalAction action{};
  raw_syscall(SYS_rt_sigaction, signal, nullptr, &action, sizeof(SignalSet));
  return action;
}

SignalSet pending_signals() {
  SignalSet pending = 0;
  raw_syscall(SYS_rt_sigpending, &pending, sizeof pending);
  return pending;
}

bool handler_is_due(SignalSet mask, unsigned long flags) {
  for (SignalSet pending = pending_signals() & ~mask & kAllButStop; pending != 0; pending &= pending - 1) {
    const SignalAction action = signal_action(std::countr_zero(pending) + 1);
    if (action.has_handler() && (flags == 0 || (action.flags & flags) != flags)) return true;
  }
  return false;
}

void raise_again(const siginfo_t& info) {
  raw_syscall(SYS_rt_tgsigqueueinfo, raw_syscall(SYS_getpid), raw_syscall(SYS_gettid), info.si_signo, &info);
}

bool install_stop_handler(SignalHandler handler, bool on_signal_stack) {
  constexpr unsigned long kHasRestorer = 0x04000000;
  const SignalAction action{handler, SA_SIGINFO | SA_RESTART | (on_signal_stack ? SA_ONSTACK : 0) | kHasRestorer,
                            gleaner_sigaction_return, ~SignalSet{0}};
  return raw_syscall(SYS_rt_sigaction, kStopSignal, &action, nullptr, sizeof(SignalSet)) == 0;
}

long send_stop(pid_t process, pid_t thread, void* token) {
  siginfo_t info{};
  info.si_signo = kStopSignal;
  // execve discards pending timer signals. Any other would outlive our handler, and kill the new program.
  info.si_code = SI_TIMER;
  info.si_timerid = kStopCookie;
  info.si_ptr = token;
  return raw_syscall(SYS_rt_tgsigqueueinfo, process, thread, kStopSignal, &info);
}

void* stop_token(const siginfo_t& info) {
  return info.si_code == SI_TIMER && info.si_timerid == kStopCookie ? info.si_ptr : nullptr;
}

long change_signal_stack(const stack_t* next, stack_t* previous) {
  return raw_syscall(SYS_sigaltstack, next, previous);
}

}  // namespace gleaner::platform
