// Signals as the kernel has them, including the two that glibc keeps for itself. Nothing here changes errno.
#pragma once

#include <sys/types.h>
#include <ucontext.h>

#include <csignal>
#include <cstdint>
#include <limits>

#include "platform/units.hpp"

namespace gleaner::platform {

/// glibc uses this signal for setuid and its kin. Its sigaction, sigprocmask and sigfillset keep programs from taking
/// or blocking it.
inline constexpr int kStopSignal = 33;
inline constexpr int kLastSignal = 64;

using SignalSet = std::uint64_t;
using SignalHandler = void (*)(int, siginfo_t*, void*);

constexpr SignalSet signal_bit(int signal) { return SignalSet{1} << (signal - 1); }
inline constexpr SignalSet kAllButStop = ~signal_bit(kStopSignal);

/// Gives the mask that it replaces.
SignalSet set_signal_mask(SignalSet mask);
SignalSet signal_mask();
/// Gives the blocked signals that are pending for the process or the calling thread.
SignalSet pending_signals();
/// Gives the mask that returning from the handler restores.
inline SignalSet& mask_of(ucontext_t& context) { return *reinterpret_cast<SignalSet*>(&context.uc_sigmask); }

struct SignalAction {
  SignalHandler handler;
  unsigned long flags;
  void (*restorer)();
  SignalSet mask;

  [[nodiscard]] bool has_handler() const { return reinterpret_cast<Word>(handler) > reinterpret_cast<Word>(SIG_IGN); }
};
SignalAction signal_action(int signal);
/// Says whether a handler that lacks one of `flags` will run as soon as `mask` is in force. With no flags, any handler
/// counts.
bool handler_is_due(SignalSet mask, unsigned long flags);
/// Queues `info` for the calling thread.
void raise_again(const siginfo_t& info);

/// The stop signal's handler returns to this code, which calls rt_sigreturn.
extern "C" [[gnu::visibility("hidden")]] void gleaner_sigaction_return();
/// The handler runs with every signal blocked.
[[nodiscard]] bool install_stop_handler(SignalHandler handler, bool on_signal_stack);
/// Gives zero or a negated errno.
long send_stop(pid_t process, pid_t thread, void* token);
/// Gives the token, or null if send_stop() did not send this signal.
void* stop_token(const siginfo_t& info);

/// Calls sigaltstack, and gives zero or a negated errno.
long change_signal_stack(const stack_t* next, stack_t* previous);
/// This is the kernel's SS_AUTODISARM, which glibc does not define.
inline constexpr int kDisarmsItself = std::numeric_limits<int>::min();
/// Copies a signal frame from the top of `from`, where the kernel put it, to the top of `to`, and enters `handler`
/// there as the kernel would have. Returns only if the frame does not fit.
void move_signal_frame(Range from, Range to, SignalHandler handler, int signal, siginfo_t* info, ucontext_t& context);
inline stack_t as_signal_stack(Range range) { return {range.begin.as(), 0, range.size()}; }
inline Range range_of(const stack_t& stack) { return Range::sized(Address::of(stack.ss_sp), stack.ss_size); }

}  // namespace gleaner::platform
