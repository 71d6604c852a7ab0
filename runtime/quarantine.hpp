// What becomes of unreachable malloc blocks under leaks=reclaim and leaks=report.
//
// A leak stays intact for `quarantine` collections. If the program frees, resizes or writes it meanwhile, it holds a
// pointer that no scan can see, and blocks of that size are kept from then on.
#pragma once

#include "runtime/heap_map.hpp"
#include "runtime/ledger.hpp"

namespace gleaner::runtime {

/// The program has made part of the heap unreadable, so a big leak may hold a guard page. Such leaks are kept.
extern constinit Relaxed<bool> heap_has_guard_pages;

/// Just before the block's sweep: dooms the leaks that must not be freed yet.
void quarantine_leaks(const Slots& slots);
/// Call it when the program frees or resizes a block. `action` is "freed" or "resized".
void check_not_quarantined(const Slot& slot, const char* action);

}  // namespace gleaner::runtime
