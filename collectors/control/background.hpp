// The background thread, which carries on cycles and sweeps, and collects a heap that has gone quiet.
#pragma once

#include "platform/units.hpp"

namespace gleaner::collectors::background {

/// The policy is made at this many bytes in use, so a smaller program pays nothing for it.
inline constexpr Bytes kFirstCheckpoint = 1_MiB;
/// A heap of this size gets the collector's threads. A smaller program keeps to its own, unless it pauses much.
inline constexpr Bytes kSizeableHeap = 18_MiB;

/// Starts this thread, the workers and the destructor threads, as far as the heap calls for them. The caller is outside
/// any NoStop, and does not hold the collector lock.
void start_threads_if_needed();
bool is_running();
void wake();
/// Says whether the thread sleeps with no timer, and takes it that the caller will wake it. The caller holds the
/// collector lock, as do those of the next two.
bool take_dormant();
/// Whether the thread will go on with a sweep unasked, and so release the collector lock again.
bool has_blocks_to_sweep();
/// Gives all spare memory back to the system.
void release_spare_memory();

}  // namespace gleaner::collectors::background
