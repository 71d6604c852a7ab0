// What the program, and tools, may ask of the collectors. Call these outside any NoStop.
#pragma once

#include "collectors/collections.hpp"
#include "platform/function_ref.hpp"

namespace gleaner::collectors {

/// Collects the whole heap, and waits for the destructors that this finds. Says whether another round would free much
/// more.
bool collect_and_destroy(const FullRequest& request);
/// Does what gleaner::collect() promises.
void collect_everything();
/// One whole-heap collection that moves nothing. False if it was refused or had to be skipped.
bool collect_once(const char* cause);
/// Does a slice of a concurrent cycle's work, and says whether more is left.
bool help_cycle();
/// Between these two, a pause starts only if the heap is at its limit, or if the program or a tool asks for one. They
/// nest, and any thread may call them.
void begin_no_pause();
void end_no_pause();
/// Does the work that is due, or would be before the next such call, for about `length` at most. Gives true if none is
/// left. While these calls keep coming, pauses wait for them.
bool collect_for(Duration length);
/// Counts memory that objects own, and that the collector cannot see, toward the next collection. It may collect.
void add_external_bytes(std::ptrdiff_t change);
/// Runs `change` on a quiet heap, and has the collector and its policy take up the options afterwards.
void change_options(FunctionRef<void()> change);
/// Does the work of malloc_trim(), and says whether there was anything to give.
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
