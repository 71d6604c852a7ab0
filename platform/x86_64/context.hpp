// Captures the calling thread's registers with libunwind, and keeps stale words out of what is captured.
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

/// Zeroes `Size` bytes below the caller's frame. Later frames have holes, through which stale pointers would show.
template <std::size_t Size>
[[gnu::naked, gnu::noinline]] void clear_dead_stack() {
  asm("sub %0, %%rsp\n\t"
      ".cfi_adjust_cfa_offset %c0\n\t"
      "mov %%rsp, %%rdi\n\t"
      "mov %0, %%ecx\n\t"
      "xor %%eax, %%eax\n\t"
      "rep stosb\n\t"
      "add %0, %%rsp\n\t"
      ".cfi_adjust_cfa_offset -%c0\n\t"
      "ret"
      :
      : "i"(Size)
      : "rax", "rcx", "rdi", "cc", "memory");
}

}  // namespace gleaner::platform
