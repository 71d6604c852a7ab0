// What the machine and the process's cgroup allow. Nothing here allocates.
#pragma once

#include "platform/units.hpp"

namespace gleaner::platform {

/// Processors in the affinity mask, capped by the cgroup's CPU quota. At least 1.
unsigned usable_processors();
/// The lesser of physical memory and the cgroup's limit (v1 or v2, ancestors included).
Bytes usable_memory();
Bytes resident_bytes();
bool has_avx2();

}  // namespace gleaner::platform
