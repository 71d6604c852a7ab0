// Where the loader, glibc and the sanitizers put things. Nothing here takes a lock.
#pragma once

#include "platform/function_ref.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

Range libc_range();
/// The executable's `_start`.
Address program_entry();
/// An address in the stack that the process began with, just below argv and envp.
Address initial_stack();
/// The runtime's own image, unless it is part of the executable, and Valgrind's.
void for_each_tool_segment(FunctionRef<void(Range)> visit);
/// The terabytes of shadow memory of AddressSanitizer. Empty without it.
Range sanitizer_shadow();

/// A stack that glibc mapped for a thread, as its descriptor tells.
struct ThreadStack {
  Range guard;
  /// Up to the descriptor, which holds the thread's result and its table of dynamic thread-locals.
  Range frames_and_locals;
  bool exited;
};
/// Looks for a descriptor in the readable page before `end`. Gives empty ranges if there is none, and for a stack that
/// the program supplied, since it may have found another use for that.
ThreadStack thread_stack_ending_at(Address end);

}  // namespace gleaner::platform
