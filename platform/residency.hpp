// Which pages are in memory.
#pragma once

#include "platform/units.hpp"

namespace gleaner::platform {

/// Judges by a sample of the range's pages. False if the kernel does not say.
bool is_mostly_resident(Range pages);

}  // namespace gleaner::platform
