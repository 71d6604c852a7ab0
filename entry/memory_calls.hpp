// System calls that change the memory map in ways that the collector must hear of first.
#pragma once

#include <array>
#include <optional>

namespace gleaner::runtime {

/// Call it before any system call of the program's, outside a NoStop. If it gives a result, which is the kernel's or a
/// negated errno, the call is done. Otherwise the caller makes it.
std::optional<long> intercept_memory_call(long number, const std::array<long, 6>& arguments);

/// Call it once io_setup has succeeded. A pause would notice too, but the context may be gone again before the next.
void note_native_aio();

}  // namespace gleaner::runtime
