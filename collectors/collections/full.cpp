#include "collectors/collections/full.hpp"

#include "collectors/phases/cards.hpp"
#include "collectors/phases/evacuator.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/heap/blocks.hpp"

namespace gleaner::collectors {
namespace {

using runtime::ledger;
using runtime::SlotClass;

template <class Visit>
void for_each_soft_block(Visit visit) {
  runtime::for_each_block([&](BlockIndex block, const SlotClass& slot_class) {
    if (slot_class.type->has(detail::soft_cell)) visit(block);
  });
}

void clear_unreached_soft_targets(BlockIndex block) {
  heap.slots_of(block).for_each_in_use([](const Slot& cell) {
    const Slot target = heap.find(Address(cell.address.load()));
    if (target && unreached_by(Trace::whole).matches(*target.state)) cell.address.store(0);
  });
  runtime::set_descriptor_flag(block, BlockDescriptor::kScanned, true);
}

void unmark_everything() {
  using platform::each;
  runtime::for_each_block([](BlockIndex block, const SlotClass&) {
    const Slots slots = heap.slots_of(block);
    platform::rewrite_bytes(slots.state, slots.count, [](platform::ByteVector states) {
      return (states & ~each(slot_state::kDoomed)) |
             (~slot_state::kIsVacant.matches(states) & each(slot_state::kWhite));
    });
  });
}

/// The sparsest blocks of the class whose objects fit in the free slots of the others. So compaction needs no room.
void choose_sparse_blocks(const SlotClass& slot_class, platform::OwnVector<BlockIndex>& chosen) {
  const auto for_each_listed = [&](auto visit) {
    for (const BlockIndex head : slot_class.lists) {
      for (BlockIndex block = head; block != runtime::kNoBlock; block = heap.blocks[block].next) visit(block);
    }
  };
  std::size_t free_slots = 0;
  for_each_listed([&](BlockIndex block) { free_slots += heap.blocks[block].free_slots; });
  std::size_t spare_blocks = free_slots / slot_class.slots_per_block;
  for_each_listed([&](BlockIndex block) {
    if (spare_blocks == 0) return;
    --spare_blocks;
    chosen.push_back(block);
  });
}

Bytes compact(const Pause& pause, unsigned workers) {
  platform::ScopedVector<BlockIndex> sparse;
  runtime::for_each_class([&](const SlotClass& slot_class) {
    if (slot_class.type->has(detail::movable) && !slot_class.is_large()) choose_sparse_blocks(slot_class, sparse);
  });
  platform::ScopedVector<Pages> everything;
  for (BlockIndex block = 0; block < heap.used(runtime::Half::scanned).end; ++block)
    everything.push_back({block, kAllCards});
  platform::ScopedVector<BlockIndex> changed;
  const Bytes moved = evacuate(pause, {workers, 0, changed, sparse.span(), everything.span(), {}});
  runtime::YoungSweep recount(0, 0);
  recount.sweep(changed.span(), [](BlockIndex) {});
  return moved;
}

}  // namespace

bool collect_full(WholeHeap& whole_heap, const char* name, unsigned workers, const FullRequest& request) {
  Policy& policy = whole_heap.policy;
  const bool compacting = request.compact && may_move();
  const Marker::Job job{.workers = workers};
  Event& event = whole_heap.begin(EventKind::full, name, request.cause);
  Pause pause(event, "full", runtime::RootScope::all);
  if (pause.failure() != nullptr) {
    pause.end();
    report_skipped(request.cause, pause.failure());
    return false;
  }
  if (std::exchange(whole_heap.must_unmark, false)) unmark_everything();
  if (request.clear_soft)
    for_each_soft_block(
        [](BlockIndex block) { runtime::set_descriptor_flag(block, BlockDescriptor::kScanned, false); });
  const Duration finding_roots = std::min(event.end_phase("roots"), pause.own_time());

  Marker& marker = whole_heap.marker;
  marker.run(job, pause.share_count(), [&](Tracer& tracer, std::size_t share) { pause.scan_share(tracer, share); });
  const Duration marking = event.end_phase("mark");
  const Duration scanning_roots = std::min(pause.scanning_time(workers), marking);
  whole_heap.sample.marking = marking - scanning_roots;
  whole_heap.sample.fixed = finding_roots + scanning_roots;
  whole_heap.unreached.begin(pause, nullptr, Unreached::Queue::doomed);
  whole_heap.unreached.run(job);
  if (request.clear_soft) for_each_soft_block(clear_unreached_soft_targets);
  whole_heap.sample.for_dead = event.end_phase("dead objects");
  whole_heap.end_trace(pause, true);

  if (compacting && may_move()) {
    for_each_task(job.workers, job.workers, 1, [](unsigned, std::size_t) { runtime::finish_sweep(); });
    event.end_phase("sweep");
    event.moved = compact(pause, job.workers);
    event.end_phase("compact");
  }
  if (policy.generational()) {
    whole_heap.protect_for_young();
    event.end_phase("protect");
  } else if (const char* refusal = policy.goals().leaks_only ? nullptr : cards::start_tracking()) {
    event.remark("no write tracking: %s", refusal);
  }
  ledger.full_collections += 1;
  return true;
}

}  // namespace gleaner::collectors
