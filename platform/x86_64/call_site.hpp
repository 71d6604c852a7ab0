// The registers of a thread that stands in a call, and those of a signal's context.
#pragma once

#include <ucontext.h>

#include <array>

#include "platform/units.hpp"

namespace gleaner::platform {

/// A function may keep data this far below the stack pointer.
inline constexpr Bytes kRedZone = 128;

using CallArguments = std::array<Word, 6>;

/// This records where a thread stands while it is in a call. frames.cpp depends on the layout of this and the next
/// type.
struct CallSite {
  CallArguments arguments;
  Word rbx, rbp, r12, r13, r14, r15;
  Address stack_pointer;
  Address return_address;

  /// Writes these registers, and leaves the rest of `context` alone.
  void describe(ucontext_t& context) const;
};

/// A system call that the stop signal broke off, with every register of the code that made it.
struct BrokenCall {
  /// These are what the call returned, and what redirect() was given.
  long result;
  Word request;
  std::array<Word, 32> vectors;
  CallSite site;
};

inline Word register_of(const ucontext_t& context, int name) {
  return static_cast<Word>(context.uc_mcontext.gregs[name]);
}
inline void set_register(ucontext_t& context, int name, Word value) {
  context.uc_mcontext.gregs[name] = static_cast<greg_t>(value);
}
inline Address stack_pointer(const ucontext_t& context) { return Address(register_of(context, REG_RSP)); }
inline Address program_counter(const ucontext_t& context) { return Address(register_of(context, REG_RIP)); }

}  // namespace gleaner::platform
