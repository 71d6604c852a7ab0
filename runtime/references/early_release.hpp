// Frees the malloc blocks that destructors have freed, without waiting for another collection.
//
// A destructor's free only makes a block spent, since other dying objects may still read it, and so may the roots. But
// a block that the last trace doomed was out of the roots' reach. So once no destructor is left to run, it can go.
#pragma once

#include "runtime/references/destructor_queue.hpp"

namespace gleaner::runtime::early_release {

/// Call it in the pause in which a sweep begins, since the slots that it covers are about to change hands.
void forget(Trace trace);
/// The sweeper passes the doomed slots of one malloc block.
void add(Trace trace, std::span<const SlotSet> doomed);
/// The sweep has ended, so every destructor that may read those slots is in the queue.
void allow(Trace trace);

/// These bytes have been freed, though the last trace counted them as kept. The next collection is due when the heap
/// has grown from what that trace left, so they count as growth.
void count_as_gone(Bytes size, Trace trace);

/// A destructor has freed a large block. If that was not doomed, it was counted as live, and brings the next trace
/// nearer.
void note_large_free(Bytes size);

/// Frees the spent slots of a few blocks. False if there are none, or if it is too soon. Call it outside any NoStop.
bool release_some();

/// It comes after the classes' locks.
platform::Lock& lock_for_fork();

}  // namespace gleaner::runtime::early_release
