// Captures the calling thread's registers with libunwind.
#pragma once

#include <libunwind.h>
#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <initializer_list>

namespace gleaner::platform {

/// Records the callee-saved registers, the stack pointer and the program counter, and zeroes the rest, since `context`
/// may lie where it is scanned. It describes the caller's frame, so it holds only until the caller returns.
[[gnu::always_inline]] inline void capture_context(ucontext_t& context) {
  std::memset(&context, 0, sizeof context);
  // unw_getcontext uses fnstenv, which masks every x87 exception.
  std::uint16_t control_word = 0;
  asm volatile("fnstcw %0" : "=m"(control_word) : : "memory");
  unw_getcontext(&context);
  asm volatile("fldcw %0" : : "m"(control_word) : "memory");
  for (const int scratch : {REG_RAX, REG_RCX, REG_RDX, REG_RSI, REG_RDI, REG_R8, REG_R9}) {
    context.uc_mcontext.gregs[scratch] = 0;
  }
  context.uc_mcontext.fpregs = nullptr;
}

}  // namespace gleaner::platform
