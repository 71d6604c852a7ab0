// Lists the values that the kernel holds in the process's epoll instances.
#pragma once

#include "platform/function_ref.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

/// Passes the data of every registration, and gives false if some could not be read. It takes about a microsecond for
/// each open descriptor and each registration, and 12 KiB of stack.
[[nodiscard]] bool for_each_epoll_value(FunctionRef<void(Word)> visit);

}  // namespace gleaner::platform
