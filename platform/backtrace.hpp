// The calling thread's return addresses, quickly enough to take at every allocation.
#pragma once

#include <span>

#include "platform/units.hpp"

namespace gleaner::platform {

/// Fills `room` from the first caller outside this library, and gives the part used. Takes no lock, never faults, and
/// ends at a frame without unwind data. `stack` is readable memory that probably holds the frames.
std::span<Address> backtrace(std::span<Address> room, Range stack);

}  // namespace gleaner::platform
