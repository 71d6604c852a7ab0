#include "runtime/heap/sweep.hpp"

#include "runtime/base/check.hpp"
#include "runtime/base/options.hpp"
#include "runtime/heap/block_sweep.hpp"
#include "runtime/heap/blocks.hpp"
#include "runtime/heap/hooks.hpp"
#include "runtime/heap/quarantine.hpp"

namespace gleaner::runtime {

using namespace block_sweep;

/// What one thread has swept and not yet added to the shared counters.
struct Sweeper::Tally {
  SweepTotals totals{};
  FreedBytes freed;
  EmptyBlocks empty;
};

constinit std::uint32_t sweep_epoch = 0;
constinit Sweeper sweeper;

void Sweeper::begin(BlockList blocks) {
  blocks_ = blocks;
  marks_ = std::exchange(next_marks_, nullptr);
  restart();
  for (Relaxed<Bytes>* total : {&live_, &doomed_, &freed_}) *total = 0;
}

void Sweeper::sweep_locked(BlockIndex block, const SlotClass& slot_class, Tally& tally) const {
  const Slots slots = heap.slots_of(block);
  if (marks_ != nullptr) marks_->copy_marks(slots);
  if (slot_class.type->kind == Kind::malloc && options.leaks != LeakPolicy::keep) quarantine_leaks(slots);
  const SlotSets dying = sweep_unreached(slots, *slot_class.type, Trace::whole);
  const Counts counts = rewrite(slots, Trace::whole, [](ByteVector states, ByteVector, ByteVector) {
    return old_stage(states) | each(slot_state::kWhite);
  });
  tally.freed.add(slots, counts);
  tally.totals += {(counts.kept - counts.doomed) * slots.size, counts.doomed * slots.size, counts.freed * slots.size};
  // This comes before the block counts as swept, so that all destructors are in the queue once finish() returns.
  heap_hooks::on_destructors_due(Trace::whole, dying.span());
}

void Sweeper::sweep(BlockIndex block, Tally& tally, bool is_claimed) {
  const SlotClass* slot_class = heap.blocks[block].slot_class.load(std::memory_order_acquire);
  if (slot_class == nullptr || is_swept(block)) return;
  GLEANER_CHECK(!can_be_stopped(), "a thread that sweeps is in a NoStop, or is one of the collector's");
  const platform::Locked guard(*slot_class->lock);
  // If the block has changed hands since, it was swept on the way.
  if (is_swept(block)) return;
  sweep_locked(block, *slot_class, tally);
  // finish() waits for claimed blocks until `finished_` counts them, but for others only until they count as swept.
  if (!is_claimed) add_up(tally);
  heap.blocks[block].list = 0;
  heap.blocks[block].swept_in.store(sweep_epoch, std::memory_order_release);
  relist(block, tally.empty);
}

void Sweeper::add_up(Tally& tally) {
  tally.freed.move_to_ledger();
  if (tally.totals.live != 0) live_ += tally.totals.live;
  if (tally.totals.doomed != 0) doomed_ += tally.totals.doomed;
  if (tally.totals.freed != 0) freed_ += tally.totals.freed;
}

void Sweeper::sweep_one(BlockIndex block) {
  Tally tally;
  sweep(block, tally, false);
}

bool Sweeper::sweep_some(std::size_t blocks) {
  if (!has_unclaimed()) return false;
  const std::size_t first = std::min(claimed_.fetch_add(blocks, std::memory_order_relaxed), blocks_.size());
  const std::size_t end = std::min(first + blocks, blocks_.size());
  {
    Tally tally;
    for (std::size_t position = first; position < end; ++position) sweep(blocks_[position], tally, true);
    add_up(tally);
  }
  finished_.fetch_add(end - first, std::memory_order_release);
  return true;
}

SweepTotals Sweeper::finish() {
  while (sweep_some(64)) {
  }
  while (finished_.load(std::memory_order_acquire) < blocks_.size()) platform::yield_processor();
  return {live_, doomed_, freed_};
}

void begin_sweep() {
  GLEANER_CHECK(is_in_pause(), "a sweep begins in a pause");
  ++sweep_epoch;
  heap_hooks::on_sweep_begin();
  for_each_class([](SlotClass& slot_class) { slot_class.clear_lists(); });
  for (const Half half : {Half::scanned, Half::pointer_free}) {
    const BlockSpan used = heap.used(half);
    std::fill(heap.block_flags + used.begin, heap.block_flags + used.end, 0);
  }
  sweeper.begin(BlockList::all());
}

}  // namespace gleaner::runtime
