// Connects the heap's sweeper to references and destructors.

#include "runtime/heap/hooks.hpp"
#include "runtime/references/destructors.hpp"
#include "runtime/references/early_release.hpp"
#include "runtime/references/references.hpp"

namespace gleaner::runtime::heap_hooks {

void on_finalizable_type() { expect_destructors(); }
void on_sweep_begin() { early_release::forget(Trace::whole); }
void on_doomed(const Slot& slot) { clear_references(slot); }
void on_reclaimed(const Slot& slot) { forget_references(slot); }
void on_destructors_due(Trace trace, std::span<const SlotSet> objects) { queue_destructors(trace, objects); }
void on_malloc_blocks_doomed(Trace trace, std::span<const SlotSet> blocks) { early_release::add(trace, blocks); }

}  // namespace gleaner::runtime::heap_hooks
