// Wipes the copies of pointers that the runtime's own code leaves behind.
#pragma once

#include "platform/x86_64/context.hpp"
#include "platform/x86_64/processor.hpp"

namespace gleaner::platform {

/// Zeroes the registers that no call preserves.
[[gnu::always_inline]] inline void wipe_registers() {
  if (has_avx512()) {
    asm volatile(
        ".irp number, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31\n\t"
        "vpxord %%zmm\\number, %%zmm\\number, %%zmm\\number\n\t"
        ".endr" ::);
  }
  asm volatile(
      ".irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n\t"
      "pxor %%xmm\\number, %%xmm\\number\n\t"
      ".endr\n\t"
      ".irp name, edx, esi, r8d, r9d, r10d, r11d\n\t"
      "xor %%\\name, %%\\name\n\t"
      ".endr" ::
          : "rdx", "rsi", "r8", "r9", "r10", "r11", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",
            "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "cc");
}

/// Also zeroes the frames that the caller's callees left. A program may never overwrite some of these words, and one
/// stale pointer to a node of a queue keeps every later node.
[[gnu::always_inline]] inline void wipe_stale_words() {
  clear_dead_stack<1_KiB>();
  wipe_registers();
}

}  // namespace gleaner::platform
