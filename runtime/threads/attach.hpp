// Lets a tool borrow one of the program's threads, wherever it stands. So attaching needs no thread of ours, and works
// when the program is idle or deadlocked.
#pragma once

#include <ucontext.h>

#include "platform/units.hpp"

namespace gleaner::runtime {

/// The stop signal's handler calls this for a knock: a signal by which a tool asks the thread to connect to its socket.
/// A thread that is inside the runtime does nothing, and the tool knocks again.
void answer_knock(Word token, ucontext_t& context);

namespace collector {
/// Serves the tool that waits at `token`. The caller is in a NoStop, and holds no lock. collectors/ defines it.
void serve_tool(Word token);
}  // namespace collector

}  // namespace gleaner::runtime
