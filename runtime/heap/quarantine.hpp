// What becomes of unreachable malloc blocks in a sweep. Under leaks=swap they are spared: see
// runtime/heap/lost_blocks.hpp.
//
// Under leaks=reclaim a leak stays intact for `quarantine` collections, and under leaks=report for good. If the program
// frees, resizes or writes it meanwhile, it holds a pointer that no scan can see, and blocks of that size are kept from
// then on. A block that a pointer leads to again stays under watch, since that pointer may be stale or may be real.
#pragma once

#include "platform/function_ref.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime {

/// The program has made part of the heap unreadable, so a big leak may hold a guard page. Such leaks are kept.
extern constinit Relaxed<bool> heap_has_guard_pages;

/// Spares the leaks that must not be freed yet. Call it just before the block's sweep.
void quarantine_leaks(const Slots& slots);
/// Call it when the program frees or resizes a block. `action` is "freed" or "resized".
void check_not_quarantined(const Slot& slot, const char* action);
/// Looks for lost blocks that are reachable again. A leak report calls it, since it has no later sweep to wait for.
void check_never_lost(FunctionRef<bool(const Slot&)> is_reachable);

// The rest needs the collector lock.

/// Puts what a whole-heap sweep found in the ledger, once it has finished.
void count_leaks();
/// Lost slots of this size have left memory.
void note_swapped(Bytes size);

struct SparedLeaks {
  /// What the last sweep counted as live although it was lost.
  Bytes found;
  /// The part that is still in memory, less what was after the sweep before, which is likely to stay there.
  Bytes waiting;
};
SparedLeaks spared_leaks();

}  // namespace gleaner::runtime
