// Where blocks come from. jemalloc's arenas serve chunks and huge objects; runs of blocks are cut from the chunks,
// lowest first and resident first. Callers are inside a NoStop, hold the collector lock, or are the background thread.
//
// A huge page can take milliseconds to fault in, so an allocator that outruns populate_ahead() gets small pages.
#pragma once

#include <span>

#include "platform/function_ref.hpp"
#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime::block_pool {

enum class Use : std::uint8_t {
  scanned,
  pointer_free,
  /// Big malloc blocks, of which programs often touch little, and those that are likely to be swapped. No huge pages.
  bulk,
};

struct Run {
  /// Empty on failure.
  Range range;
  /// Outside this part, the run reads as zero.
  Range dirty;
};

/// Fails rather than let the bytes in use pass `limit`.
Run take(Use use, Bytes size, Bytes alignment, Bytes limit);
/// Grows a run where it lies, and gives the new part.
Run extend(Range run, Bytes size, Bytes limit);
/// Whether the end of the run may be given back alone.
bool can_shrink(Range run);
void give_back(std::span<const Range> runs);
inline void give_back(Range run) { give_back({&run, 1}); }
/// Blocks of this size stay taken, and no longer count as in use. take_back() counts them again.
void set_aside(Bytes size);
void take_back(Bytes size);

/// Returns spare blocks to the system, at most about `most` bytes. Says whether more than `keep` bytes are still spare.
bool trim(Bytes keep, Bytes most);
inline constexpr unsigned kMostAhead = 2;
/// Brings in the huge pages that the heap is about to grow into, until `stretches` are ready in each half.
void populate_ahead(unsigned stretches);
/// Write tracking is about to break the huge pages of the scanned half. Ends joining.
void note_split_pages();
void set_joining(bool wanted);
bool is_joining();
/// While joining is on, makes one huge page of small ones, or ends it. Whoever touches that page meanwhile waits.
void join_pages();
/// Calls `visit` for each run of unused, resident blocks that write tracking covers. It must not call back.
void for_each_spare_run(FunctionRef<void(Range)> visit);

Bytes bytes_in_use();
/// In use, or unused and not yet returned to the system.
Bytes bytes_held();
/// The size that the collector expects the heap to reach. Spare blocks are not released to stay under it.
void expect(Bytes size);
Bytes bytes_expected();

/// Gives up the addresses that are not in use, for a lower RLIMIT_AS. The heap is quiet.
void fit_within(Bytes limit, Bytes hard_limit);

void lock_for_fork();
void unlock_after_fork(bool in_child);

}  // namespace gleaner::runtime::block_pool
