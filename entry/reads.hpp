// Supports the calls through which a device may fill the program's memory.
#pragma once

#include <sys/uio.h>

#include <span>

#include "platform/function_ref.hpp"

namespace gleaner::entry {

/// Makes the call in a safe region, so that neither write tracking nor swapping loses what arrives in `buffers`.
long read_into(std::span<const iovec> buffers, FunctionRef<long()> call);

}  // namespace gleaner::entry
