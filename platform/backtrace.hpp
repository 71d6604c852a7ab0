// Lists the calling thread's return addresses, quickly enough to do so at every allocation.
#pragma once

#include <span>

#include "platform/function_ref.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

/// Fills `room` from the first caller outside this library, and gives the part used. Takes no lock, never faults, and
/// ends at a frame without unwind data. `frame` is the __builtin_frame_address(0) of a function that has yet to return,
/// and `stack` is readable memory that probably holds the frames. `note` hears of each word that steers the walk.
std::span<Address> backtrace(Address frame, Range stack, std::span<Address> room, FunctionRef<void(Address)> note);

}  // namespace gleaner::platform
