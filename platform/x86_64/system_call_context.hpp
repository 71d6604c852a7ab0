// Reads and changes the system call that a signal's context stands in.
#pragma once

#include <ucontext.h>

#include "platform/units.hpp"
#include "platform/x86_64/call_site.hpp"

namespace gleaner::platform {

inline constexpr Bytes kSyscallBytes = 2;

/// Gives the address after the last `syscall` instruction, which leaves it in rcx. It may be stale, or any other value.
inline Address syscall_return_address(const ucontext_t& context) { return Address(register_of(context, REG_RCX)); }
/// From now on the context does not look as if it had just come back from the kernel.
inline void forget_syscall(ucontext_t& context) { set_register(context, REG_RCX, 0); }

inline CallArguments syscall_arguments(const ucontext_t& context) {
  return {register_of(context, REG_RDI), register_of(context, REG_RSI), register_of(context, REG_RDX),
          register_of(context, REG_R10), register_of(context, REG_R8),  register_of(context, REG_R9)};
}

/// One register holds the call's number before the instruction, and its result afterwards.
inline long syscall_number_or_result(const ucontext_t& context) {
  return static_cast<long>(register_of(context, REG_RAX));
}

/// Makes the handler return to the instruction before `return_address`, which then makes the call `number`.
inline void repeat_syscall(ucontext_t& context, Address return_address, long number) {
  set_register(context, REG_RAX, static_cast<Word>(number));
  set_register(context, REG_RIP, (return_address - kSyscallBytes).value());
}

/// Makes the handler return to `return_address`, as if the call had given `result`.
inline void end_syscall(ucontext_t& context, Address return_address, long result) {
  set_register(context, REG_RAX, static_cast<Word>(result));
  set_register(context, REG_RIP, return_address.value());
}

}  // namespace gleaner::platform
