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

// Unwinders and debuggers know a signal frame by these very instructions, where they find no unwind data.
extern "C" [[gnu::visibility("hidden")]] void gleaner_sigaction_return();
asm(R"(
  .pushsection .text
  nop
  .globl gleaner_sigaction_return
  .hidden gleaner_sigaction_return
  .type gleaner_sigaction_return, @function
gleaner_sigaction_return:
  movq $15, %rax
  syscall
  .size gleaner_sigaction_return, . - gleaner_sigaction_return
  .popsection
)");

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

void move_signal_frame(Range from, Range to, SignalHandler handler, int signal, siginfo_t* info, ucontext_t& context) {
  constexpr Bytes kXsaveAlignment = 64;
  // The return address comes first. The context, the information and the vector registers follow.
  const Range frame{Address::of(&context) - sizeof(Word), from.end};
  if (frame.size() + 2 * kXsaveAlignment > to.size()) return;
  const Bytes shift = to.end.down(kXsaveAlignment) - from.end.up(kXsaveAlignment);  // It may wrap around.
  const auto moved = [&]<class T>(T* part) { return (Address::of(part) + shift).template as<T>(); };
  std::memcpy((frame.begin + shift).as(), frame.begin.as(), frame.size());
  if (context.uc_mcontext.fpregs != nullptr) moved(&context)->uc_mcontext.fpregs = moved(context.uc_mcontext.fpregs);
  asm volatile("movq %0, %%rsp; jmp *%1"
               :
               : "r"((frame.begin + shift).value()), "r"(handler), "D"(signal), "S"(moved(info)), "d"(moved(&context))
               : "memory");
  __builtin_unreachable();
}

}  // namespace gleaner::platform
