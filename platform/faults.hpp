// Counting page faults.
#pragma once

#include <sys/resource.h>

#include <cstddef>

#include "platform/syscall.hpp"

namespace gleaner::platform {

/// Of the whole process so far, writes to protected pages included.
inline std::size_t page_faults() {
  rusage usage{};
  raw_syscall(SYS_getrusage, RUSAGE_SELF, &usage);
  return static_cast<std::size_t>(usage.ru_minflt);
}

}  // namespace gleaner::platform
