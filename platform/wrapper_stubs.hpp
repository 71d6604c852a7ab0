// Exported wrappers in assembly, which pass on their arguments without knowing their types. Each needs the variable
// gleaner_next_NAME, and calls gleaner_find_next_functions() if that is null.
#pragma once

// clang-format off
#define GLEANER_STUB(name, body) \
  asm(".pushsection .text\n" \
      ".p2align 4\n" \
      ".globl " #name "\n" \
      ".type " #name ", @function\n" #name ":\n" \
      ".cfi_startproc\n" \
      "endbr64\n" \
      "1: movq gleaner_next_" #name "(%rip), %r11\n" \
      "testq %r11, %r11\n" \
      "jz 2f\n" body \
      "2: leaq gleaner_find_next_functions(%rip), %r11\n" \
      "call gleaner_call_keeping_arguments\n" \
      "jmp 1b\n" \
      ".cfi_endproc\n" \
      ".size " #name ", . - " #name "\n" \
      ".popsection");

/// Makes the call in a safe region, or jumps straight to it while `*gleaner_skips_regions` is nonzero.
#define GLEANER_BLOCKING_STUB(name) \
  GLEANER_STUB(name, \
               "movq gleaner_skips_regions(%rip), %r10\n" \
               "cmpb $0, (%r10)\n" \
               "je gleaner_region_frame\n" \
               "jmp *%r11\n")

/// For syscall. Jumps to `handler` for the numbers that the 512 bytes of `table` mark, and to libc for the others. A
/// clone that shares memory or changes stacks returns twice through one frame, so it must not get another.
#define GLEANER_SYSCALL_STUB(table, handler) \
  GLEANER_STUB(syscall, \
               "cmpq $512, %rdi\n" \
               "jae 4f\n" \
               "cmpq $56, %rdi\n" \
               "jne 3f\n" \
               "testl $0x100, %esi\n" \
               "jnz 4f\n" \
               "testq %rdx, %rdx\n" \
               "jnz 4f\n" \
               "3: leaq " #table "(%rip), %r10\n" \
               "cmpb $0, (%r10, %rdi)\n" \
               "jne " #handler "\n" \
               "4: jmp *%r11\n")
// clang-format on
