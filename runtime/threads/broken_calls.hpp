// Mends system calls that the stop signal broke off: those that no wrapper saw, because glibc made them internally or
// the program made them itself. The thread carries on with the call, in a safe region where that is possible, so that
// later pauses let it sleep.
#pragma once

#include <ucontext.h>

#include "runtime/threads/thread_registry.hpp"

namespace gleaner::runtime {

/// The last thing that the stop handler does, outside a NoStop.
void mend_interrupted_call(const ThreadRecord& thread, const platform::BlockedCall& seen, ucontext_t& context);
/// After one of the program's handlers has returned: the call that it interrupted must say so.
void note_program_handler(int signal, ucontext_t& context);

}  // namespace gleaner::runtime
