// What the machine and the process's cgroup allow. Nothing here allocates.
#pragma once

#include "platform/units.hpp"
#include "platform/x86_64/processor.hpp"

namespace gleaner::platform {

/// Processors in the affinity mask, capped by the cgroup's CPU quota. At least 1.
unsigned usable_processors();
/// The least of physical memory, the cgroup's limit (v1 or v2, ancestors included), and most of RLIMIT_AS.
Bytes usable_memory();
Bytes physical_memory();
/// Zero if it cannot be read.
Bytes resident_bytes();

/// Zero stands for no limit.
struct CgroupLimits {
  Bytes memory = 0;
  unsigned processors = 0;
};
/// The tightest limits on the way from the process's cgroup to the root. `root` precedes every path.
CgroupLimits cgroup_limits(const char* root = "");

}  // namespace gleaner::platform
