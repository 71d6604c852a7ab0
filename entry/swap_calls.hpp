// The program's system calls that leaks=swap must hear of: those that change the heap's mappings, or the root folder.
#pragma once

#include <array>
#include <optional>

#include "platform/function_ref.hpp"

namespace gleaner::entry {

/// If the call changes how part of the heap is mapped, makes it, and gives the kernel's result. Call it outside a
/// NoStop.
std::optional<long> call_beside_swapper(long number, const std::array<long, 6>& arguments);

/// Makes `call`, which is chroot or pivot_root and gives libc's result. The files that collections need are opened
/// first.
long change_root(FunctionRef<long()> call);

}  // namespace gleaner::entry
