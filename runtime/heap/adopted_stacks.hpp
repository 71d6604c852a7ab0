// Collected objects that the program runs fibers or handlers on, and whose type does not say that they may be stacks.
//
// Their words pin as a stack's do, and they never move. A pointer-free one, such as an array of char, is scanned after
// all. Writes to it are not tracked, so every young collection and every remark scans it again.
#pragma once

#include "platform/function_ref.hpp"
#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime {

/// Whether the stack at `address` is such an object, and not adopted yet.
bool needs_adopting(Address address);
/// The caller is in a NoStop or has stopped the world.
void adopt_stack(Address address);

inline bool is_adopted_stack(const Slot& slot) { return heap.has_note(slot, note::kStack); }

inline bool is_untracked_stack(const Slot& slot) {
  return is_adopted_stack(slot) && heap.range(Half::pointer_free).contains(slot.address);
}

/// The caller holds the collector lock, and the last sweep is finished.
void for_each_adopted_stack(FunctionRef<void(const Slot&)> visit);

}  // namespace gleaner::runtime
