// The table through which the inline allocation path finds its next slot.
#pragma once

#include <array>
#include <cstdint>

/// This thread's cursors, one per class, as detail::take_slot() reads them.
extern "C" [[gnu::visibility("default"),
             gnu::tls_model("initial-exec")]] constinit thread_local std::uint64_t* gleaner_cursors;

namespace gleaner::runtime {

/// Entries in a thread's table of cursors. An array type takes 53, and any other type one.
inline constexpr std::size_t kMostClasses = 1 << 17;

/// A table that is all zero, and so sends every allocation to the slow path. A thread uses it until it has a table of
/// its own, and while it runs its own code in a safe region.
extern constinit std::array<std::uint64_t, kMostClasses> no_cursors;

}  // namespace gleaner::runtime
