// Implements platform/frames.hpp.

#include "platform/frames.hpp"

#include <unwind.h>

#include <cstddef>

namespace gleaner::platform {

static_assert(sizeof(CallSite) == 112 && offsetof(BrokenCall, site) == 272);

#pragma GCC visibility push(hidden)
extern "C" {
void gleaner_call_on_stack(void* argument, void (*function)(void*), Word top);
extern const char gleaner_broken_call_frame[], gleaner_guard_begin[], gleaner_guard_end[];

/// The unwinder calls this for each frame that names it, so the runtime needs neither exceptions nor libgcc.
[[gnu::used]] _Unwind_Reason_Code gleaner_region_personality(int /*version*/, _Unwind_Action actions) {
  if ((actions & _UA_CLEANUP_PHASE) != 0) gleaner_abandon_region();
  return _URC_CONTINUE_UNWIND;
}
}
#pragma GCC visibility pop

asm(R"(
  .pushsection .text
  .macro hidden_label name
  .globl \name
  .hidden \name
\name:
  .endm
  .macro begin_function name
  .p2align 4
  .type \name, @function
  hidden_label \name
  .cfi_startproc
  .endm
  .macro end_function name
  .cfi_endproc
  .size \name, . - \name
  .endm
  .macro push_each registers:vararg
  .irp register, \registers
  pushq %\register
  .cfi_adjust_cfa_offset 8
  .endr
  .endm
  .macro load_each offset, base, registers:vararg
  .set .Lat, \offset
  .irp register, \registers
  movq .Lat(%\base), %\register
  .set .Lat, .Lat + 8
  .endr
  .endm

  begin_function gleaner_call_on_stack
  push_each rbp
  .cfi_offset rbp, -16
  movq %rsp, %rbp
  .cfi_def_cfa_register rbp
  movq %rdx, %rsp
  call *%rsi
  .irp register, eax, ecx, edx, esi, edi, r8d, r9d, r10d, r11d
  xorl %\register, %\register
  .endr
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  pxor %xmm\n, %xmm\n
  .endr
  leave
  .cfi_def_cfa rsp, 8
  ret
  end_function gleaner_call_on_stack

  # This is called from a function's first instruction, so the stack is aligned on entry. The function is in r11.
  begin_function gleaner_call_keeping_arguments
  push_each r11, r9, r8, rcx, rdx, rsi, rdi, rax
  call *%r11
  load_each 0, rsp, rax, rdi, rsi, rdx, rcx, r8, r9
  addq $64, %rsp
  .cfi_adjust_cfa_offset -64
  ret
  end_function gleaner_call_keeping_arguments

  # Below the return address come the rest of a CallSite, the function, and rax, which variadic functions read.
  begin_function gleaner_call_in_region
  .cfi_personality 0x1b, gleaner_region_personality
  movq %rsi, %r11
  .irp register, esi, edx, ecx, r8d, r9d
  xorl %\register, %\register
  .endr
  hidden_label gleaner_region_frame
  leaq 8(%rsp), %r10
  push_each r10, r15, r14, r13, r12, rbp, rbx, r9, r8, rcx, rdx, rsi, rdi, r11, rax
  leaq 16(%rsp), %rdi
  call gleaner_enter_region
  movl %eax, %r10d
  load_each 0, rsp, rax, r11, rdi, rsi, rdx, rcx, r8, r9
  movb %r10b, (%rsp)
  call *%r11
  cmpb $0, (%rsp)
  je 1f
  movq %rax, (%rsp)
  call gleaner_leave_region
  movq (%rsp), %rax
1:
  addq $120, %rsp
  .cfi_adjust_cfa_offset -120
  ret
  end_function gleaner_call_in_region

  # This is entered from the middle of a function, with no call. rcx says where to go back to. The red zone is in use.
  # Only rax, rcx and r11 may change, as in a system call. Clearing rcx marks the result as final.
  begin_function gleaner_broken_call_frame
  .cfi_personality 0x1b, gleaner_region_personality
  .cfi_def_cfa rsp, 0
  .cfi_register rip, rcx
  leaq -128(%rsp), %rsp
  .cfi_adjust_cfa_offset 128
  pushfq
  .cfi_adjust_cfa_offset 8
  push_each rcx
  .cfi_offset rip, -144
  leaq 144(%rsp), %rcx
  push_each rcx, r15, r14, r13, r12, rbp, rbx, r9, r8, r10, rdx, rsi, rdi
  .cfi_offset rbx, -200
  subq $256, %rsp
  .cfi_adjust_cfa_offset 256
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  movups %xmm\n, 16 * \n(%rsp)
  .endr
  push_each r11, rax
  movq %rsp, %rbx
  .cfi_def_cfa_register rbx
  movq %rsp, %rdi
  andq $-16, %rsp
  call gleaner_finish_call
  movq %rbx, %rsp
  .cfi_def_cfa_register rsp
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  movups 16 + 16 * \n(%rsp), %xmm\n
  .endr
  load_each 272, rsp, rdi, rsi, rdx, r10, r8, r9, rbx
  .cfi_restore rbx
  xorl %ecx, %ecx
  addq $376, %rsp
  .cfi_adjust_cfa_offset -376
  popq %r11
  .cfi_adjust_cfa_offset -8
  .cfi_register rip, r11
  popfq
  .cfi_adjust_cfa_offset -8
  leaq 128(%rsp), %rsp
  .cfi_adjust_cfa_offset -128
  jmp *%r11
  end_function gleaner_broken_call_frame

  begin_function gleaner_guarded_syscall
  push_each rdx, rcx
  movq %rdi, %rax
  movq %rsi, %r11
  load_each 0, r11, rdi, rsi, rdx, r10, r8, r9
  hidden_label gleaner_guard_begin
  load_each 0, rsp, rcx, r11
  testl %ecx, (%r11)
  jnz 2f
  syscall
  hidden_label gleaner_guard_end
1:
  addq $16, %rsp
  .cfi_adjust_cfa_offset -16
  ret
  .cfi_adjust_cfa_offset 16
2:
  movq $-4, %rax
  jmp 1b
  end_function gleaner_guarded_syscall
  .popsection
)");

void CallSite::describe(ucontext_t& context) const {
  const auto set = [&](int name, Word value) { set_register(context, name, value); };
  set(REG_RBX, rbx);
  set(REG_RBP, rbp);
  set(REG_R12, r12);
  set(REG_R13, r13);
  set(REG_R14, r14);
  set(REG_R15, r15);
  set(REG_RSP, stack_pointer.value());
  set(REG_RIP, return_address.value());
}

void call_on_stack(Address top, FunctionRef<void()> body) {
  constexpr Bytes kAlignment = 16;
  gleaner_call_on_stack(
      &body, [](void* target) { (*static_cast<FunctionRef<void()>*>(target))(); }, top.down(kAlignment).value());
}

void redirect(ucontext_t& context, Address return_address, long result, Word request) {
  greg_t* registers = context.uc_mcontext.gregs;
  registers[REG_RAX] = result;
  registers[REG_RCX] = static_cast<greg_t>(return_address.value());
  registers[REG_R11] = static_cast<greg_t>(request);
  registers[REG_RIP] = reinterpret_cast<greg_t>(gleaner_broken_call_frame);
}

bool ends_guarded_syscall(const ucontext_t& context) {
  return program_counter(context) == Address::of(gleaner_guard_end);
}

void repeat_guard(ucontext_t& context) {
  if (Range{Address::of(gleaner_guard_begin), Address::of(gleaner_guard_end)}.contains(program_counter(context))) {
    context.uc_mcontext.gregs[REG_RIP] = reinterpret_cast<greg_t>(gleaner_guard_begin);
  }
}

}  // namespace gleaner::platform
