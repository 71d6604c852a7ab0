// Threads as the kernel makes them, without glibc's help.
#pragma once

#include <asm/prctl.h>

#include "platform/function_ref.hpp"
#include "platform/units.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {

/// Asks the kernel for the thread pointer, since on a thread that has none a plain read would fault. Gives null if the
/// kernel does not say.
inline Address thread_pointer_from_kernel() {
  Word pointer = 0;
  raw_syscall(SYS_arch_prctl, ARCH_GET_FS, &pointer);
  return Address(pointer);
}

/// Runs `body` on a new thread that borrows the caller's stack, below the red zone, and then exits. `flags` must
/// include CLONE_VFORK, so that the caller sleeps meanwhile. Gives the thread's id, or a negated errno.
inline long clone_on_this_stack(long flags, const FunctionRef<void()>& body) {
  void (*const enter)(const FunctionRef<void()>*) = [](const FunctionRef<void()>* target) {
    (*target)();
    unguarded_syscall(SYS_exit, {});
    __builtin_trap();
  };
  long result = SYS_clone;
  asm volatile(
      "syscall\n\t"
      "testq %%rax, %%rax\n\t"
      "jnz 1f\n\t"
      "subq $128, %%rsp\n\t"
      "andq $-16, %%rsp\n\t"
      "movq %%rdx, %%rdi\n\t"
      "call *%%rbx\n"
      "1:"
      : "+a"(result)
      : "D"(flags), "S"(0L), "d"(&body), "b"(enter)
      : "rcx", "r11", "cc", "memory");
  return result;
}

}  // namespace gleaner::platform
