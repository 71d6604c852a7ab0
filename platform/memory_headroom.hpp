// How much more memory the process may use before the machine or one of its cgroups runs out. Nothing here allocates.
#pragma once

#include "platform/units.hpp"

namespace gleaner::platform {

/// Reads several files, which takes about 100 microseconds. `root` precedes every path. Page cache that the kernel
/// would drop first counts as free, and a limit that cannot be read counts as none.
Bytes memory_headroom(const char* root = "");

}  // namespace gleaner::platform
