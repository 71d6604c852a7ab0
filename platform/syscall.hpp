// System calls that bypass libc. They leave errno alone, are no cancellation points, and never reach our own wrappers.
#pragma once

#include <sys/syscall.h>

#include <type_traits>

namespace gleaner::platform {

/// Gives the kernel's result: a negated errno on failure.
template <class... Args>
inline long raw_syscall(long number, Args... args) {
  [[maybe_unused]] constexpr auto to_long = [](auto value) {
    if constexpr (std::is_null_pointer_v<decltype(value)>) {
      return 0L;
    } else if constexpr (std::is_pointer_v<decltype(value)>) {
      return reinterpret_cast<long>(value);
    } else {
      return static_cast<long>(value);
    }
  };
  const long values[6] = {to_long(args)...};
  register long r10 asm("r10") = values[3];
  register long r8 asm("r8") = values[4];
  register long r9 asm("r9") = values[5];
  asm volatile("syscall"
               : "+a"(number)
               : "D"(values[0]), "S"(values[1]), "d"(values[2]), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
}

constexpr bool failed(long result) { return result < 0 && result > -4096; }

}  // namespace gleaner::platform
