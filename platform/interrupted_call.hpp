// Tells from a signal's context which system call the signal interrupted, and what it takes to carry on with it.
#pragma once

#include <ucontext.h>

#include <cstdint>
#include <optional>

#include "platform/frames.hpp"
#include "platform/threads.hpp"

namespace gleaner::platform {

enum class Interruption : std::uint8_t {
  restarted,  // The kernel will make the call again.
  failed,     // It gave EINTR.
  cut_short,  // It moved only some of its bytes.
};

struct InterruptedCall {
  Interruption how;
  long number;
  CallArguments arguments;
  long result;
  Address return_address;
  /// From glibc 2.41, a deferred cancellation acts only on a thread that is at this instruction, or that got EINTR.
  bool is_shared_cancellation_point = false;

  /// Says whether making the call again would start its timeout afresh.
  [[nodiscard]] bool has_relative_timeout() const;
  [[nodiscard]] bool may_change_mappings() const;
  /// Makes the handler return to the `syscall` instruction.
  void rewind(ucontext_t& context) const;
  /// Makes the handler return to just after it, with EINTR.
  void fail(ucontext_t& context) const;
};

/// Gives nothing unless a call that may block was interrupted. The kernel leaves out the number of a call that has
/// ended. So the number comes from `seen` if that is the same call, and otherwise from the function of libc's that made
/// it, or from the code before the instruction.
std::optional<InterruptedCall> find_interrupted_call(const ucontext_t& context, const BlockedCall& seen, Range libc);

/// Takes the context of one of the program's signals, and ensures that a call which it interrupted stays interrupted.
void make_result_final(ucontext_t& context);
/// If gleaner_guarded_syscall() has just failed with EINTR, makes finish_call() try again.
void retry_guarded_syscall(ucontext_t& context);

/// Gives the result that the call would have had, or what it has come to once `flags` has a bit of `mask`. The time
/// that a call had waited is lost unless the kernel reported it, so a relative timeout counts from here.
long finish_call(const InterruptedCall& call, const volatile std::uint32_t& flags, std::uint32_t mask);

}  // namespace gleaner::platform
