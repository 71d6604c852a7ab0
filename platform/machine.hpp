// Tells what the machine and the process's cgroup allow. Nothing here allocates.
#pragma once

#include "platform/units.hpp"
#include "platform/x86_64/processor.hpp"

namespace gleaner::platform {

/// Counts the processors in the affinity mask, capped by the cgroup's CPU quota. The result is at least 1.
unsigned usable_processors();
/// Gives the least of physical memory, the cgroup's limit (v1 or v2, ancestors included), and most of RLIMIT_AS.
Bytes usable_memory();
Bytes physical_memory();
/// Gives zero if the size cannot be read.
Bytes resident_bytes();

/// Zero stands for no limit.
struct CgroupLimits {
  Bytes memory = 0;
  unsigned processors = 0;
};
/// Finds the tightest limits on the way from the process's cgroup to the root. `root` precedes every path.
CgroupLimits cgroup_limits(const char* root = "");

}  // namespace gleaner::platform
