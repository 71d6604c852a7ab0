// System calls that bypass libc. They leave errno alone, are no cancellation points, and never reach our own wrappers.
#pragma once

#include <sys/syscall.h>

#include <array>
#include <atomic>
#include <type_traits>

namespace gleaner::platform {

using SyscallArguments = std::array<long, 6>;

inline long unguarded_syscall(long number, const SyscallArguments& values) {
  // The values are copied first. Any call made after a register is set, such as a sanitizer's or an unoptimised
  // operator[], would clobber it.
  const long first = values[0], second = values[1], third = values[2];
  const long fourth = values[3], fifth = values[4], sixth = values[5];
  register long r10 asm("r10") = fourth;
  register long r8 asm("r8") = fifth;
  register long r9 asm("r9") = sixth;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
}

/// Once the process has a seccomp filter, this makes or withholds each call: see platform/seccomp.hpp.
inline constinit std::atomic<long (*)(long, const SyscallArguments&)> syscall_guard{nullptr};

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
  const SyscallArguments values{to_long(args)...};
  const auto guard = syscall_guard.load(std::memory_order_relaxed);
  return guard != nullptr ? guard(number, values) : unguarded_syscall(number, values);
}

constexpr bool failed(long result) { return result < 0 && result > -4096; }

}  // namespace gleaner::platform
