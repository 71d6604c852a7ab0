// Makes threads wait as runtime/references/destructor_pacer.hpp decides.
#pragma once

#include "platform/sync.hpp"
#include "runtime/base/ledger.hpp"

namespace gleaner::runtime::destructor_pacing {

/// The pacer's step, for allocators. Written under its lock, and only a hint.
extern constinit Relaxed<unsigned> step;

/// A sweep has ended. The caller is in a NoStop or holds the collector lock.
void begin_period(Bytes doomed);
/// The caller has made `count` objects with destructors, and may wait here. Call it outside any NoStop.
void charge(unsigned count);

/// It is the innermost but for own memory.
platform::Lock& lock_for_fork();

}  // namespace gleaner::runtime::destructor_pacing
