// Address space and physical pages.
#pragma once

#include "platform/units.hpp"

namespace gleaner::platform {

/// Reserves inaccessible address space, at `hint` if that is free. The range is empty on failure.
Range reserve(Bytes size, Bytes alignment, Address hint = {});
/// Makes reserved pages readable and writable.
[[nodiscard]] bool commit(Range range);
[[nodiscard]] bool commit_read_only(Range range);
/// Gives whole pages back to the system. Afterwards they read as zero, even where the kernel refused.
void release(Range range);
void prefer_huge_pages(Range range, bool prefer);
/// These two make huge pages where the kernel can: the first brings untouched pages in, and the second copies small
/// ones. The contents stay as they are, and later faults in the range get small pages.
void populate_huge(Range range);
void join_into_huge(Range range);
/// Gives RLIMIT_AS, or the size of the address space if that is less.
Bytes address_space_limit();
/// Gives the most memory that the kernel would let one ordinary mapping have.
Bytes memory_and_swap();
/// Says whether any process uses swap. Gives true if the kernel does not say.
bool swap_is_in_use();
/// Gives random bits, which place the heap where an attacker cannot guess.
Word random_word();

}  // namespace gleaner::platform
