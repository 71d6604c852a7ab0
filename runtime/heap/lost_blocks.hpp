// The heap's side of leaks=swap: which blocks should leave memory, and the record of those that have.
//
//   in the tables -> ready     A sweep found it mostly lost, and at rest.
//   ready -> out               In a pause, once the file backs it. Its descriptor and states are cleared, so no
//                              trace or sweep sees it, and the tables' pages go back to the system. A record of a
//                              few bytes stays.
//   out -> in the tables       By recall(), when the program frees or resizes a slot of it, or has written to it.
//
// The program may read and write a block in any of these states. What its slots pointed at when it went out is kept
// here, for as long as no trace has followed them again.
#pragma once

#include "platform/function_ref.hpp"
#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime::lost_blocks {

/// Makes the tables. False if there is no room. Needs the collector lock.
[[nodiscard]] bool activate();

/// Spares the lost slots, and gives their size. Call it just before a malloc block's sweep, under its class's lock.
Bytes spare(const Slots& slots);
/// The program is resizing a large block. The caller holds its class's lock, as for the next.
void disqualify(BlockIndex block);
/// The block is being released.
void forget(BlockIndex block);

/// Puts the block that `address` points into back in the tables, if it is out. Says whether it has ever been out, in
/// which case a look-up that failed is worth repeating. The caller holds no class's lock.
bool recall(Address address);

/// Whether `address` lies in a block that is out. It reads nothing of the block, nor do the next two.
[[nodiscard]] bool is_out(Address address);
/// Gives the malloc block at `address` if it is out and was lost when it went, or else nothing. Call it in a pause.
[[nodiscard]] Range find_lost_and_out(Address address);
/// Passes the size and the number of the lost slots of each block that is out. Call it in a pause.
void for_each_out(FunctionRef<void(Bytes slot_size, unsigned lost)> visit);

/// A lost block that is out may point into this one, which a dead object therefore does not own alone.
[[nodiscard]] bool is_held(BlockIndex block);
/// Words that are roots of every collection.
Range held_pointers();

// The rest needs the collector lock, and the last sweep is finished.

/// For the first block of a large object, or a small one. Only in a pause does the answer last.
[[nodiscard]] bool is_ready(BlockIndex block);
/// Whether a ready block has slots that the trace reached. In a pause, as are the next three.
[[nodiscard]] bool has_live_slots(BlockIndex block);
/// Keeps what the word at `where`, in the ready block `owner`, points at.
void hold(BlockIndex owner, Address where, Address target);
/// Gives the size of its slots in use.
Bytes take_out(BlockIndex block);
/// Gives the system those pages of the side tables that have nothing left to say about `span` and its neighbours.
void release_tables(BlockSpan span);
/// Drops the pointers of blocks that have been freed, or traced since they came back.
void prune_held_pointers();

}  // namespace gleaner::runtime::lost_blocks
