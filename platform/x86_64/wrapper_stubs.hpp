// Exported wrappers in assembly, which pass on their arguments without knowing their types. Most need the variable
// gleaner_next_NAME, and call gleaner_find_next_functions() if that is null.
#pragma once

// clang-format off
#define GLEANER_FUNCTION(name, body) \
  asm(".pushsection .text\n" \
      ".p2align 4\n" \
      ".globl " #name "\n" \
      ".type " #name ", @function\n" #name ":\n" \
      ".cfi_startproc\n" \
      "endbr64\n" body \
      ".cfi_endproc\n" \
      ".size " #name ", . - " #name "\n" \
      ".popsection");

#define GLEANER_STUB(name, body) \
  GLEANER_FUNCTION(name, \
                   "1: movq gleaner_next_" #name "(%rip), %r11\n" \
                   "testq %r11, %r11\n" \
                   "jz 2f\n" body \
                   "2: leaq gleaner_find_next_functions(%rip), %r11\n" \
                   "call gleaner_call_keeping_arguments\n" \
                   "jmp 1b\n")

/// Makes the call in a safe region, or jumps straight to it while `*gleaner_skips_regions` is nonzero.
#define GLEANER_BLOCKING_STUB(name) \
  GLEANER_STUB(name, \
               "movq gleaner_skips_regions(%rip), %r10\n" \
               "cmpb $0, (%r10)\n" \
               "je gleaner_region_frame\n" \
               "jmp *%r11\n")

/// Calls `before` with the same arguments first.
#define GLEANER_PRECEDED_STUB(name, before) \
  GLEANER_STUB(name, \
               "leaq " #before "(%rip), %r11\n" \
               "call gleaner_call_keeping_arguments\n" \
               "jmp *gleaner_next_" #name "(%rip)\n")

/// Defines syscall(). It jumps to `handler` for the numbers that the 512 bytes of `table` mark, and to libc for the
/// others. A clone that shares memory or changes stacks returns twice through one frame, so it must not get another.
/// clone3 (435) has its flags and its stack at offsets 0 and 40 of a structure of at least 64 bytes.
#define GLEANER_SYSCALL_STUB(table, handler) \
  GLEANER_STUB(syscall, \
               "cmpq $512, %rdi\n" \
               "jae 4f\n" \
               "cmpq $435, %rdi\n" \
               "jne 5f\n" \
               "testq %rsi, %rsi\n" \
               "jz 4f\n" \
               "cmpq $64, %rdx\n" \
               "jb 4f\n" \
               "testl $0x100, (%rsi)\n" \
               "jnz 4f\n" \
               "cmpq $0, 40(%rsi)\n" \
               "jne 4f\n" \
               "5: cmpq $56, %rdi\n" \
               "jne 3f\n" \
               "testl $0x100, %esi\n" \
               "jnz 4f\n" \
               "testq %rdx, %rdx\n" \
               "jnz 4f\n" \
               "3: leaq " #table "(%rip), %r10\n" \
               "cmpb $0, (%r10, %rdi)\n" \
               "jne " #handler "\n" \
               "4: jmp *%r11\n")

/// Calls `before`, and in the parent ends with `after`, which gets the kernel's result. The child overwrites the stack,
/// so the return address waits in a register, and libc's definition cannot be called.
#define GLEANER_VFORK_STUB(name, before, after) \
  GLEANER_FUNCTION(name, \
                   "pushq %rax\n" \
                   ".cfi_adjust_cfa_offset 8\n" \
                   "call " #before "\n" \
                   "movq 8(%rsp), %rdi\n" \
                   "addq $16, %rsp\n" \
                   ".cfi_adjust_cfa_offset -16\n" \
                   ".cfi_register rip, rdi\n" \
                   "movl $58, %eax\n" \
                   "syscall\n" \
                   "pushq %rdi\n" \
                   ".cfi_adjust_cfa_offset 8\n" \
                   ".cfi_offset rip, -8\n" \
                   "movq %rax, %rdi\n" \
                   "testq %rax, %rax\n" \
                   "jnz " #after "\n" \
                   "ret\n")
// clang-format on
