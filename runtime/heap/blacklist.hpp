// Addresses of free slots that some word already points at, which new collected objects avoid.
//
// Such a word is noise or a stale copy. It would keep whatever came to lie there, and with a node of a queue it would
// keep every later node too. The list is only a hint, so all accesses are relaxed, and an entry may be overwritten.
#pragma once

#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime::blacklist {

/// Noise falls all over the heap's range, and the heap will not soon grow by more than this.
inline constexpr Bytes kReach = 1_GiB;

inline bool is_far_off(Address address) {
  return address >= heap.start_of(heap.used(heap.half_of(address)).end) + kReach;
}

/// For markers: a word points at `address`, where no object is. The entry outlasts the next whole-heap trace.
void add(Address address);
/// A bit for each of the `count` slots from `first` on that is listed. They lie in one block, and are at most 64.
std::uint64_t find(Address first, Bytes slot_size, unsigned count);
bool has_any(BlockIndex block);
/// Whether objects of this size should avoid the listed places. A few words can list a whole block of long slots, which
/// then lies idle until the next sweep, and that must not use up the heap.
bool may_pass_over(Bytes size);
/// Passes the entries that were added since the last whole-heap sweep began.
void for_each_new(FunctionRef<void(Address)> visit);

}  // namespace gleaner::runtime::blacklist
