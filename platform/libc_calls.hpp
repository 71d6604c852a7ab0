// Tells which system call libc is making from the function that it is in.
//
// From glibc 2.41 all cancellable calls share one `syscall` instruction, which takes its number from a register that
// the result then overwrites. But the frame of `read` or `poll` lies just above, and libc's unwind data and symbol
// table say which it is.
#pragma once

#include <ucontext.h>

#include <optional>

#include "platform/units.hpp"

namespace gleaner::platform {

struct LibcCall {
  /// This is negative for `syscall()`, which can make any call.
  long number;
  /// The function left the call to the code that cancellation points share.
  bool is_shared;
};

/// `context` must stand at a `syscall` instruction in libc, or just after it. Gives nothing if none of the functions
/// that may block made the call. It is safe in a signal handler.
std::optional<LibcCall> find_libc_call(const ucontext_t& context);

}  // namespace gleaner::platform
