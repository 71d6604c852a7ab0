// Reads a function's unwind data (.eh_frame) for what a walk in a pause needs: where its caller's frame is.
//
// libunwind's walker cannot serve there, even through its remote interface. It takes locks that a stopped thread may
// hold, and it makes a pause much longer; docs/design.md has the measurements. This reader takes no lock, checks every
// read against the memory map, and gives up on anything that compilers do not emit for ordinary functions.
// tests/unwind/ checks it against libunwind.
#pragma once

#include <cstdint>
#include <optional>

#include "platform/function_ref.hpp"
#include "platform/mappings.hpp"
#include "platform/units.hpp"
#include "platform/x86_64/registers.hpp"

namespace gleaner::platform {

struct FrameRule {
  Range function;
  /// The caller's stack pointer is this far above the frame pointer or the stack pointer, and the return address lies
  /// just below it.
  Bytes frame_size = 0;
  bool from_frame_pointer = false;
  /// The function says that it has no caller.
  bool outermost = false;
  /// The caller's frame pointer is saved this far below its stack pointer. Zero means that the register is unchanged.
  Bytes frame_pointer_depth = 0;
};

/// Finds the rule in force at `code`, which may be any address at all.
std::optional<FrameRule> find_frame_rule(Address code, const Mappings& mappings);
/// Gives the memory that may be read from an address on.
using Readable = FunctionRef<Range(Address)>;
std::optional<FrameRule> find_frame_rule(Address code, Readable readable_from);

/// Moves `position` to the caller's frame. Fails if that lies outside `readable`, or is not above the present frame.
bool step_to_caller(const FrameRule& rule, Range readable, Position& position);

}  // namespace gleaner::platform
