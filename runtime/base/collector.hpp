// What the allocator asks of the collector. collectors/ defines these. Callers are outside any NoStop.
#pragma once

#include "platform/units.hpp"

namespace gleaner::runtime::collector {

/// Runs once, before the first allocation.
void start();
/// The program is about to allocate its first collected object. This one is called inside a NoStop.
void on_first_type();
/// block_pool::populate_ahead() has work. Called inside a NoStop or a pause.
void on_fresh_memory();
/// The heap is about to grow by `upcoming` bytes, past the ledger's trigger. May collect, or slow the caller.
void checkpoint(Bytes upcoming);
/// An allocation of `wanted` bytes has failed `failures` times. False when nothing more can be done for it.
bool recover(Bytes wanted, unsigned failures);

}  // namespace gleaner::runtime::collector
