// Answers questions about the program's machine code, for the stack walk and for interrupted system calls.
#pragma once

#include "platform/mappings.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

// The first two functions search code byte by byte without decoding it, so they may also find what is not there.

/// Says whether a function sets its stack pointer to anything computed, other than on its way out. With a frame pointer
/// it could then run a callee on one of its own arrays, and the chain of frames would not show it.
bool may_switch_stacks(Range function);

/// Says whether `code` ends with a call that may have entered `callee`. A fiber's first function was never called, and
/// where its return address would be there is often a stale one.
bool ends_with_call_to(Range code, Range callee, const Mappings& mappings);

/// Says whether `code` begins by calling rt_sigreturn, as the code that a signal handler returns to does.
bool returns_from_signal(Range code);

// The last two functions take any address, and are safe in a signal handler.

bool is_syscall(Address instruction);

/// Gives the call's number if the straight code before the `syscall` instruction loads a constant, and otherwise -1.
long decode_syscall_number(Address instruction);

}  // namespace gleaner::platform
