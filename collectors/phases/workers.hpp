// The threads that share a phase with the one that holds the collector lock.
// They are a help and never a need: the caller can finish any job alone, so a late or missing worker costs only speed.
#pragma once

#include <algorithm>

#include <cstddef>

#include "platform/function_ref.hpp"

namespace gleaner::collectors {

inline constexpr unsigned kMostWorkers = 64;

/// The number of processors that the process may use.
unsigned processors();
/// How many threads may work in a pause, and between pauses. The caller counts as one.
unsigned pause_workers();
/// Of the threads that have allocated, counts those that can have run at the same time.
inline unsigned count_allocating(unsigned threads) { return std::clamp(threads, 1U, processors()); }
unsigned concurrent_workers();
/// Call it outside any NoStop, and not as the collector.
void start_workers();
/// Makes the calling thread worker `number`, from 1 on. It is for a copy of the process, which has none of the helpers.
void serve_as_worker(unsigned number);

/// Runs `job(0)`. Once that calls recruit(), up to `workers - 1` others run it with their own numbers, and they run it
/// again if it recruits after they have returned. This returns when all have returned.
void run_together(unsigned workers, FunctionRef<void(unsigned worker)> job);
/// Waking a thread costs as much as marking thousands of objects, so a job asks only once it has proved big enough.
void recruit();

/// Calls `task(worker, index)` for each index. Recruits if there are more than `few`.
void for_each_task(unsigned workers, std::size_t count, std::size_t few, FunctionRef<void(unsigned, std::size_t)> task);

}  // namespace gleaner::collectors
