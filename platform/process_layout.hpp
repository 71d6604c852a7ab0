// Tells where the loader, glibc and the sanitizers put things. Nothing here takes a lock.
#pragma once

#include "platform/function_ref.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

Range libc_range();
/// Gives the address of the executable's `_start`.
Address program_entry();
/// Gives an address in the stack that the process began with, just below argv and envp.
Address initial_stack();
/// Passes the segments of Valgrind's image, and those of the runtime's own unless it is part of the executable.
void for_each_tool_segment(FunctionRef<void(Range)> visit);
/// Gives AddressSanitizer's terabytes of shadow memory, or an empty range without it.
Range sanitizer_shadow();

/// A stack that glibc mapped for a thread, as its descriptor tells.
struct ThreadStack {
  Range guard;
  /// This ends at the descriptor, which holds the thread's result and its table of dynamic thread-locals.
  Range frames_and_locals;
  bool exited;
};
/// Looks for a descriptor in the readable page before `end`. Gives empty ranges if there is none, and for a stack that
/// the program supplied, since it may have found another use for that.
ThreadStack thread_stack_ending_at(Address end);

}  // namespace gleaner::platform
