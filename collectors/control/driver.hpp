// What the program, and tools, may ask of the collectors. Call these outside any NoStop.
#pragma once

#include "platform/function_ref.hpp"

namespace gleaner::collectors {

/// gleaner::collect().
void collect_everything();
/// One whole-heap collection that moves nothing. False if it was refused or had to be skipped.
bool collect_once(const char* cause);
/// Does a slice of a concurrent cycle's work, and says whether more is left.
bool help_cycle();
/// malloc_trim(). Says whether there was anything to give.
bool give_back_spare_memory();
/// The program is about to make part of the heap unreadable. Returns once nothing reads it between pauses.
void forbid_concurrent_marking();

/// Runs `body` as the collector, with the collector lock.
void with_collector_lock(FunctionRef<void()> body);
/// The same, with no cycle under way, nothing marked and nothing left to sweep.
void with_quiet_heap(FunctionRef<void()> body);

/// Takes the collector lock and enters a NoStop.
void lock_for_fork();
void unlock_after_fork(bool in_child);

}  // namespace gleaner::collectors
