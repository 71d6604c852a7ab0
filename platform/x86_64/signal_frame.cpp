// The parts of platform/signals.hpp that know the layout of a signal frame.

#include "platform/signals.hpp"

namespace gleaner::platform {

// Unwinders and debuggers know a signal frame by these very instructions, where they find no unwind data.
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
