// The swap file of leaks=swap: where it is, how large it may grow, and which blocks of the heap it backs.
//
// A block's place in the file follows from its address, so neighbouring blocks share one mapping. A block is backed
// from when the file is mapped over it until it has been freed and is anonymous memory again. Meanwhile it is vacated:
// first its place in the file is erased, as soon as no forked child may read it, and then it goes back to the pool.
//
// Calls need the collector lock, unless they say otherwise.
#pragma once

#include <cstdint>

#include "platform/function_ref.hpp"
#include "platform/swap_file.hpp"
#include "runtime/base/range_set.hpp"
#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime::swap_space {

/// Call it at start-up, before the program can change its directory or its environment.
void configure();
/// Makes the table of backed blocks. False if there is no room for it.
[[nodiscard]] bool activate();
/// Only blocks below this are ever swapped. It is zero until activate() has succeeded.
BlockIndex capacity();

/// Makes this process's file, unless it has one. Gives null, or why it cannot, with the remedy.
const char* open();
[[nodiscard]] bool is_open();
/// Gives null if the file may grow by `size` bytes, or else why not, with the remedy.
const char* check_room(Bytes size);
/// Writes the blocks to their place. Gives null, or why it could not, with the remedy.
const char* write(Range blocks);
[[nodiscard]] bool read(Range blocks, Address into);
/// Frees the place of blocks that were written and then not mapped.
void erase(Range blocks);
/// Maps the file over the blocks, whose contents it must hold already.
[[nodiscard]] bool map_over(Range blocks);

/// Whether the blocks' place in this process's file may be written although it has been mapped.
[[nodiscard]] bool may_rewrite();
/// Any thread may ask about a block that is in use.
[[nodiscard]] bool is_backed(BlockIndex block);
/// Whether this process's own file backs the block, and not one that it inherited or whose descriptor it has lost.
[[nodiscard]] bool has_place(BlockIndex block);
/// False for a backed block that has been copied into anonymous memory.
[[nodiscard]] bool is_mapped(BlockIndex block);
void note_copied(Range blocks);
/// Write tracking does not cover these.
RangeSet& backed();

/// The kernel limits a process's mappings, and each one lengthens every pause.
void set_mapping_count(std::size_t count);
/// Whether the file may be mapped over these blocks, and whether they are enough to be worth it.
[[nodiscard]] bool can_afford(BlockSpan span);
[[nodiscard]] bool is_worth_mappings(BlockSpan span);

/// Takes a run that is being freed, if any of it is backed. The caller holds the lock of its class.
[[nodiscard]] bool vacate(BlockSpan span);
/// Erases what has been vacated, and gives it to the pool. `remapped` hears of each range first.
void unmap_vacated(FunctionRef<void(Range)> remapped);

}  // namespace gleaner::runtime::swap_space
