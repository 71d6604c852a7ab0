// The roots of the stopped threads: their registers, and the live part of their stacks.
#pragma once

#include <sys/types.h>

#include "platform/mappings.hpp"
#include "platform/own_memory.hpp"
#include "runtime/base/range_set.hpp"
#include "runtime/roots/roots.hpp"

namespace gleaner::runtime {

/// Appends to `roots`, and adds to `handled` the stack memory that is dead or that those roots cover. The rest of each
/// stack is left to the listing of all memory.
void list_thread_roots(const platform::Mappings& mappings, Range heap, platform::OwnVector<Root>& roots,
                       RangeSet& handled);
/// glibc keeps the stacks of exited threads for reuse. Drops their frames from the readable roots that were just added
/// for `mapping`, which start at `first` and ascend.
void drop_exited_frames(const platform::Mapping& mapping, platform::OwnVector<Root>& roots, std::size_t first);
/// The thread whose stack was left to that listing and overlaps `range`, or zero.
pid_t stack_owner(Range range);

}  // namespace gleaner::runtime
