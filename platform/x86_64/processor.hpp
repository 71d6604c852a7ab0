// Single instructions that C++ has no word for, and the features of the processor.
#pragma once

#include "platform/units.hpp"

namespace gleaner::platform {

/// Tells the processor that the caller is waiting in a loop.
inline void spin_pause() { __builtin_ia32_pause(); }

/// Takes a write fault on the byte's page. It changes nothing, even if another thread is writing the same byte.
inline void touch_for_writing(Address byte) { asm volatile("lock orb $0, %0" : "+m"(*byte.as<char>()) : : "cc"); }

/// Gives `value`. If `guess` is mostly equal to it and is known sooner, what follows need not wait for `value`.
inline Word predicted(Word value, Word guess) {
  asm("cmp %[value], %[guess]; je 1f; mov %[value], %[guess]; 1:" : [guess] "+r"(guess) : [value] "r"(value) : "cc");
  return guess;
}

/// It may be called before constructors have run.
inline bool has_avx512() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx512f");
}

}  // namespace gleaner::platform
