// The kinds of root. Captures store these values, so they never change.
#pragma once

#include <cstdint>

namespace gleaner::runtime {

enum class RootKind : std::uint8_t {
  registers,  // A buffer of words taken or derived from one thread's registers and call arguments.
  stack,      // A thread's stack and static thread-locals.
  mapping,    // Statics, libraries, fiber stacks, other allocators' memory, the program's own mappings.
  kernel,     // A buffer of values that only the kernel holds, or the swap file.
};

}  // namespace gleaner::runtime
