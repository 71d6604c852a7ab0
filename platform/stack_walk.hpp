// Proves that a stack pointer is the live end of its stack.
//
// It need not be: a fiber's stack or an alternate signal stack may be a local array, with live frames below it. The
// proof is a chain of calls, each frame above the last, from the thread's position to the code that started it.
// Failing to find one is always safe, and only costs scanning the dead stack.
#pragma once

#include <optional>

#include "platform/function_ref.hpp"
#include "platform/mappings.hpp"
#include "platform/units.hpp"
#include "platform/x86_64/registers.hpp"

namespace gleaner::platform {

/// The world is stopped. `stack` is the one that the thread was created with, and `position` may be any garbage.
/// On the way, this passes the registers of any code that a running signal handler interrupted.
bool is_live_end(Position position, Range stack, const Mappings& mappings,
                 FunctionRef<void(const ucontext_t&)> interrupted);

/// Takes one step up the calling thread's own stack, from code in `library`. It is safe in a signal handler.
std::optional<Position> caller_of(Position position, Range library);

}  // namespace gleaner::platform
