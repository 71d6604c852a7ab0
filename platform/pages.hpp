// Address space and physical pages.
#pragma once

#include "platform/units.hpp"

namespace gleaner::platform {

/// Inaccessible address space, at `hint` if that is free. Empty on failure.
Range reserve(Bytes size, Bytes alignment, Address hint = {});
/// Makes reserved pages readable and writable.
[[nodiscard]] bool commit(Range range);
[[nodiscard]] bool commit_read_only(Range range);
/// Gives whole pages back to the system. Afterwards they read as zero, even where the kernel refused.
void release(Range range);
/// Brings pages in as a write would, and leaves their contents alone.
void populate(Range range);
void prefer_huge_pages(Range range, bool prefer);
/// RLIMIT_AS, or the size of the address space.
Bytes address_space_limit();
/// The most that the kernel would let one ordinary mapping have.
Bytes memory_and_swap();
/// For placing the heap where an attacker cannot guess.
Word random_word();

}  // namespace gleaner::platform
