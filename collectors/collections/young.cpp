#include "collectors/collections/young.hpp"

#include "collectors/collections/cycle.hpp"
#include "collectors/phases/cards.hpp"
#include "collectors/phases/evacuator.hpp"
#include "collectors/phases/regions.hpp"
#include "collectors/phases/unreached.hpp"
#include "collectors/phases/verifier.hpp"
#include "collectors/plan.hpp"
#include "collectors/policy/predictor.hpp"
#include "inspect/log.hpp"
#include "runtime/allocation/thread_heap.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/heap/sweep.hpp"
#include "runtime/heap/types.hpp"
#include "runtime/references/destructors.hpp"
#include "runtime/references/early_release.hpp"
#include "runtime/references/references.hpp"

namespace gleaner::collectors {
namespace {

using cards::Reader;
using runtime::ledger;
using runtime::options;
namespace block_flag = runtime::block_flag;

constinit Marker marker(Trace::young);
constinit Unreached unreached(marker, Trace::young);
constinit platform::OwnVector<Pages> dirty;
constinit platform::OwnVector<BlockIndex> young_blocks;
/// As of the last young collection.
constinit std::uint64_t destructors_finished = 0;
/// Of a pause without its old regions.
constinit Predictor young_pause(std::chrono::milliseconds(1));

/// Allocation will write such a block again, so it is not worth protecting.
bool is_allocated_in(BlockIndex block) { return (heap.block_flags[block] & block_flag::kAllocatedIn) != 0; }

/// Nor is one that will be once its young objects have gone, as doomed ones are about to.
bool is_worth_protecting(BlockIndex block) {
  if (is_allocated_in(block)) return false;
  if ((heap.block_flags[heap.slots_of(block).block] & block_flag::kYoung) == 0) return true;
  const Slots slots = heap.slots_of(block);
  unsigned old = 0;
  for (unsigned at = 0; at < slots.count; at += 64)
    old += static_cast<unsigned>(std::popcount(slots.find(slot_state::kIsOld, at)));
  return old * runtime::kFillLevels >= slots.count * ledger.fill_limits[0];
}

/// Null, or why a young collection is no good now.
const char* find_written_pages(Policy& policy, unsigned workers) {
  if (!cards::harvest(workers)) return "write tracking was lost";
  cards::list(Reader::young, dirty);
  Bytes written = 0;
  for (const Pages pages : dirty) {
    if (is_worth_protecting(pages.block)) written += static_cast<Bytes>(std::popcount(pages.cards)) * kPageBytes;
  }
  const bool optional =
      options.adaptive && options.young_size == 0 && options.collect_every == 0 && !needs_generations();
  if (optional && written > 2 * policy.eden() + 16_MiB) {
    policy.give_up_generations(true);
    return "too many old pages were written";
  }
  if (!cards::protect(dirty.span(), [](BlockIndex block) { return is_worth_protecting(block); }))
    return "write tracking was lost";
  cards::list(Reader::young, dirty);  // The kernel may have written more for a thread in a system call.
  return nullptr;
}

bool may_pin_young(Pages stack) {
  bool found = false;
  for_each_stretch(stack, kOldObjects, [&](Range stretch) {
    for_each_unaligned_pointer(stretch, [&](Address, Address target) { found |= reaches_young_block(target); });
  });
  return found;
}

void scan_old_objects(Tracer& tracer, Pages pages) {
  const bool pins_around = runtime::has_declared_types() && may_be_stack(heap.descriptor(pages.block));
  Cards remembered = 0;
  tracer.flush();
  const auto scan = [&](Cards part) {
    tracer.scan(Pages{pages.block, part}, kOldObjects);
    if (tracer.flush() || (pins_around && may_pin_young({pages.block, part}))) remembered |= part;
  };
  if (is_allocated_in(pages.block)) {
    scan(pages.cards);
  } else {
    for (unsigned rest = pages.cards; rest != 0; rest &= rest - 1) scan(static_cast<Cards>(rest & -rest));
  }
  cards::of(Reader::young, pages.block) = remembered;
}

/// The marker skips pointers to blocks that are not young, and only the first block of a large object says that it is.
void flag_large_tails(std::uint8_t flag) {
  for (const BlockIndex block : young_blocks) {
    if (!heap.descriptor(block).has(BlockDescriptor::kLarge)) continue;
    std::fill(heap.block_flags + block + 1,
              heap.block_flags + heap.block_at(heap.slots_of(block)[0].range().end - 1) + 1, flag);
  }
}

/// Gives the time that went into the unreached, which any kind of collection would have spent.
Duration mark(const Pause& pause, unsigned workers, Event& event) {
  flag_large_tails(block_flag::kYoung);
  // What will soon be destroyed should not be promoted. A queue that stands still must be, or each pause would trace
  // it.
  const std::uint64_t finished = runtime::destructor_queue::finished();
  const bool queue_moves = std::exchange(destructors_finished, finished) != finished;
  marker.seed(false, [&](Tracer& tracer) {
    if (!queue_moves)
      runtime::destructor_queue::for_each_waiting(Trace::young, [&](Address object) { tracer.mark(object); });
    runtime::for_each_remembered_value([&](Address value) { tracer.mark(value); });
    runtime::for_each_adopted_stack([&](const Slot& stack) {
      if (runtime::is_untracked_stack(stack) && slot_state::kIsOld.matches(*stack.state))
        tracer.scan(stack.range(), true);
    });
  });
  const Marker::Job job{.workers = workers};
  marker.run(job, pause.share_count() + dirty.size(), [&](Tracer& tracer, std::size_t task) {
    task < dirty.size() ? scan_old_objects(tracer, dirty[task]) : pause.scan_share(tracer, task - dirty.size());
  });
  event.end_phase("mark");
  unreached.begin(pause, &young_blocks, queue_moves ? Unreached::Queue::doomed : Unreached::Queue::marked);
  unreached.run(job);
  flag_large_tails(0);
  runtime::embedder().after_trace(marker, workers);
  return event.end_phase("dead objects");
}

/// Old objects that have just been made, by promotion or by copying, may point at young ones.
void remember_whole(BlockIndex block) {
  if (!heap.descriptor(block).has(BlockDescriptor::kScanned)) return;
  const BlockIndex last = heap.block_at(heap.slots_of(block)[0].range().end - 1);
  for (; block <= last; ++block) cards::of(Reader::young, block) = kAllCards;
}

}  // namespace

bool needs_generations() { return plan().evacuates_regions && runtime::has_declared_types(); }

void list_young_blocks(platform::OwnVector<BlockIndex>& blocks) {
  blocks.clear();
  for (const runtime::Half half : {runtime::Half::scanned, runtime::Half::pointer_free}) {
    const runtime::BlockSpan used = heap.used(half);
    platform::for_each_match(heap.block_flags, used.begin, used.end, {block_flag::kYoung, block_flag::kYoung},
                             [&](BlockIndex block) { blocks.push_back(block); });
  }
}

void protect_large_roots() {
  runtime::protect_clean_roots([](Range pages) {
    bool young = false;
    for_each_unaligned_pointer(pages, [&](Address, Address target) {
      const Slot slot = heap.find(target);
      // Until their sweep, the survivors of a whole-heap trace look young, though they are not.
      young |= slot && slot_state::kIsYoung.matches(*slot.state) && runtime::is_swept(slot.block);
      // On a fiber's stack, it may have to pin a young neighbour.
      young |= runtime::has_declared_types() && reaches_young_block(target);
    });
    return young;
  });
}

bool collect_young(Policy& policy, const char* cause, Instant last_collection) {
  const bool mixed = regions::is_ready() && may_move();
  const unsigned workers = plan().parallel_young ? pause_workers() : 1;
  Event event(mixed ? EventKind::mixed : EventKind::young, mixed ? "G1 Mixed" : plan().young_name, cause);
  const Duration time_before = platform::thread_time();
  Pause pause(event, mixed ? "mixed" : "young", mixed ? runtime::RootScope::all : runtime::RootScope::young);
  const bool disturbed = runtime::destructor_queue::take_old_activity();
  const char* failure = pause.failure();
  if (failure == nullptr && (failure = find_written_pages(policy, workers)) != nullptr) policy.give_up_generations();
  if (failure != nullptr) {
    pause.end();
    report_skipped(cause, failure);
    return false;
  }
  runtime::drop_all_runs();
  runtime::drop_all_caches();
  list_young_blocks(young_blocks);
  event.end_phase("roots");
  const Duration fixed = platform::thread_time() - time_before;

  const Duration for_dead = mark(pause, workers, event);
  if (options.verify) verify_trace(pause, Trace::young, false);

  if (regions::is_ready() && !mixed) regions::miss_turn();
  if (regions::has_candidates()) {
    // A page that stays unprotected comes again, so it is a source as it stands. The others go into the sets.
    const auto settled =
        std::partition(dirty.begin(), dirty.end(), [](Pages pages) { return is_allocated_in(pages.block); });
    regions::remember({settled, dirty.end()}, workers);
    for (const Pages pages : std::span(dirty.begin(), settled)) cards::of(Reader::young, pages.block) |= pages.cards;
    event.end_phase("remembered sets");
  }
  regions::CollectionSet set;
  Duration evacuating{};
  if (may_move()) {
    if (mixed) {
      regions::take(runtime::pause_goal() * 2 / 3 - young_pause.predict(1), set);
    } else {
      cards::list(Reader::young, dirty);
    }
    event.moved = evacuate(
        pause, {workers, policy.tenuring_age(), young_blocks, set.blocks.span(), dirty.span(), set.words.span()});
    evacuating = event.end_phase(mixed ? "evacuate" : "copy");
  }

  const regions::Census census = plan().evacuates_regions && is_logging() ? regions::census() : regions::Census{};
  runtime::early_release::forget(Trace::young);
  runtime::YoungSweep sweep(policy.tenuring_age(), policy.survivor_space());
  for (const BlockIndex block : young_blocks) {
    if (sweep.sweep(block)) remember_whole(block);
  }
  if (!cycle::is_marking()) protect_large_roots();
  ledger.live_bytes = saturating_sub(ledger.used(), sweep.totals.doomed);
  ledger.promoted_bytes += sweep.promoted;
  ledger.young_collections += 1;
  event.end_phase("sweep");
  pause.end();
  runtime::on_sweep_end(Trace::young, sweep.totals.doomed);

  if (plan().evacuates_regions) {
    event.predicted = young_pause.predict(1) + set.predicted;
    event.remark("regions: %zu eden, %zu survivor, %zu old, %zu humongous", census.eden, census.survivor, census.old,
                 census.humongous);
  }
  young_pause.learn(1, event.total_pause - (set.regions != 0 ? evacuating : Duration{}));
  if (set.regions != 0) {
    regions::learn(set, evacuating);
    ledger.mixed_collections += 1;
    event.remark("%zu old regions evacuated", set.regions);
  }
  const std::size_t faults = cards::take_fault_count();
  // Mixed pauses and forced ones say nothing of how a full eden behaves.
  if (!regions::is_ready() && set.regions == 0 && options.collect_every == 0) {
    // Time lost to other programs is no reason to change course.
    policy.after_young({std::min(event.total_pause, platform::thread_time() - time_before),
                        event.start - last_collection, std::max(sweep.totals.freed, sweep.totals.doomed), faults,
                        sweep.by_age, needs_generations(), fixed, for_dead, sweep.totals.doomed, disturbed});
  }
  if (!policy.generational()) event.remark("young collections cost more than they save, and pause for now");
  event.promoted = sweep.promoted;
  event.survivors = sweep.totals.live + sweep.totals.doomed - sweep.promoted;
  event.eden = policy.eden();
  event.finish();
  return true;
}

}  // namespace gleaner::collectors
