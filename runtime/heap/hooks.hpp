// What the heap tells the layers above it about objects that die. runtime/references/heap_hooks.cpp defines these.
#pragma once

#include "runtime/heap/slot_set.hpp"

namespace gleaner::runtime::heap_hooks {

/// A type whose destructor the collector runs is about to be registered. The caller is outside any NoStop.
void on_finalizable_type();
/// A whole-heap sweep is about to begin, in a pause.
void on_sweep_begin();

// The sweeper calls the rest. It holds the lock of the block's class, or runs in a pause.

/// The object is unreachable, and is kept for a destructor. Only objects with notes or a handle are sure to be passed.
void on_doomed(const Slot& slot);
/// The object is about to be freed. Only objects with notes or a handle are sure to be passed.
void on_reclaimed(const Slot& slot);
/// The destructors of these objects, which are all in one block, must now run.
void on_destructors_due(Trace trace, std::span<const SlotSet> objects);
/// These malloc blocks, which are all in one heap block, are kept only because a destructor may use them.
void on_malloc_blocks_doomed(Trace trace, std::span<const SlotSet> blocks);

}  // namespace gleaner::runtime::heap_hooks
