#include "collectors/collections/young.hpp"

#include "collectors/observers.hpp"
#include "collectors/phases/cards.hpp"
#include "collectors/phases/evacuator.hpp"
#include "collectors/phases/verifier.hpp"
#include "runtime/allocation/thread_heap.hpp"
#include "runtime/base/check.hpp"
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
  // Pages that stay unprotected come again in the next pause, so it gains nothing to tell them apart.
  if (!cards::was_protected(pages.block)) {
    scan(pages.cards);
  } else {
    for (unsigned rest = pages.cards; rest != 0; rest &= rest - 1) scan(static_cast<Cards>(rest & -rest));
  }
  cards::of(Reader::young, pages.block) = remembered;
}

void scan_old_objects(Tracer& tracer, std::span<const Pages> some) {
  for (const Pages& pages : some) {
    if (&pages != &some.back()) {
      const Slots next = heap.slots_of((&pages)[1].block);
      for (unsigned at = 0; at < next.count; at += kLineBytes) __builtin_prefetch(next.state + at);
    }
    scan_old_objects(tracer, pages);
  }
}

/// Old objects that have just been made, by promotion or by copying, may point at young ones.
void remember_whole(BlockIndex block) {
  if (!heap.descriptor(block).has(BlockDescriptor::kScanned)) return;
  const BlockIndex last = heap.block_at(heap.slots_of(block)[0].range().end - 1);
  for (; block <= last; ++block) cards::of(Reader::young, block) = kAllCards;
}

runtime::YoungSweep sweep_young_blocks(std::span<const BlockIndex> blocks, const Policy& policy, unsigned workers) {
  // Waking a worker takes about as long as sweeping a few tasks does.
  constexpr std::size_t kBlocksPerTask = 32, kFewTasks = 8;
  const unsigned age = policy.tenuring_age();
  runtime::YoungSweep all(age, 0);
  cards::cover_heap();  // Evacuation may have raised the top.
  platform::Lock lock;
  // Tasks that run at once may each use the same room, which only leaves a few more survivors young.
  runtime::Relaxed<Bytes> room = policy.survivor_space();
  for_each_task(
      workers, (blocks.size() + kBlocksPerTask - 1) / kBlocksPerTask, kFewTasks, [&](unsigned, std::size_t task) {
        const std::span<const BlockIndex> rest = blocks.subspan(task * kBlocksPerTask);
        runtime::YoungSweep part(age, room);
        part.sweep(rest.first(std::min(rest.size(), kBlocksPerTask)), [](BlockIndex block) { remember_whole(block); });
        const platform::Locked guard(lock);
        room = saturating_sub(room, saturating_sub(part.totals.live, part.promoted));
        all += part;
      });
  return all;
}

}  // namespace

void list_young_blocks(platform::OwnVector<BlockIndex>& blocks) {
  GLEANER_CHECK(runtime::is_in_pause(), "the world is stopped");
  blocks.clear();
  for (const runtime::Half half : {runtime::Half::scanned, runtime::Half::pointer_free}) {
    const runtime::BlockSpan used = heap.used(half);
    platform::for_each_match(heap.block_flags, used.begin, used.end, {block_flag::kYoung, block_flag::kYoung},
                             [&](BlockIndex block) { blocks.push_back(block); });
  }
}

void protect_large_roots() {
  GLEANER_CHECK(runtime::is_in_pause(), "the world is stopped");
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

/// Null, or why a young collection is no good now.
const char* YoungCollection::find_written_pages() {
  if (!cards::is_tracking()) {
    cards::set_all(Reader::young);
    cards::list(Reader::young, dirty_);
    return nullptr;
  }
  if (!cards::harvest(workers_)) return "write tracking was lost";
  cards::list(Reader::young, dirty_);
  Bytes written = 0;
  for (const Pages pages : dirty_) {
    if (is_worth_protecting(pages.block)) written += static_cast<Bytes>(std::popcount(pages.cards)) * kPageBytes;
  }
  if (policy_.generations_are_optional() && options.collect_every == 0 && written > 2 * policy_.eden() + 16_MiB) {
    policy_.give_up_generations(written / kPageBytes);
    return "too many old pages were written";
  }
  if (!cards::protect(dirty_.span(), [](BlockIndex block) { return is_worth_protecting(block); }))
    return "write tracking was lost";
  cards::list(Reader::young, dirty_);  // The kernel may have written more for a thread in a system call.
  return nullptr;
}

/// The marker skips pointers to blocks that are not young, and only the first block of a large object says that it is.
void YoungCollection::flag_large_tails(std::uint8_t flag) const {
  for (const BlockIndex block : young_blocks_) {
    if (!heap.descriptor(block).has(BlockDescriptor::kLarge)) continue;
    std::fill(heap.block_flags + block + 1,
              heap.block_flags + heap.block_at(heap.slots_of(block)[0].range().end - 1) + 1, flag);
  }
}

void YoungCollection::mark(const Pause& pause) {
  GLEANER_CHECK(runtime::is_in_pause(), "the world is stopped");
  flag_large_tails(block_flag::kYoung);
  // What will soon be destroyed should not be promoted. A queue that stands still must be, or each pause would trace
  // it.
  const std::uint64_t finished = runtime::destructor_queue::finished();
  const bool queue_moves = std::exchange(destructors_finished_, finished) != finished;
  marker_.seed(false, [&](Tracer& tracer) {
    if (!queue_moves)
      runtime::destructor_queue::for_each_waiting(Trace::young, [&](Address object) { tracer.mark(object); });
    runtime::for_each_remembered_value([&](Address value) { tracer.mark(value); });
    runtime::for_each_adopted_stack([&](const Slot& stack) {
      if (runtime::is_untracked_stack(stack) && slot_state::kIsOld.matches(*stack.state))
        tracer.scan(stack.range(), true);
    });
  });
  const Marker::Job job{.workers = workers_};
  // Memory is read fastest in long stretches, but each worker should still get many tasks.
  constexpr std::size_t kFewestTasks = 128, kMostBlocksPerTask = 32;
  const std::size_t per_task = std::clamp<std::size_t>(dirty_.size() / kFewestTasks, 1, kMostBlocksPerTask);
  const std::size_t page_tasks = (dirty_.size() + per_task - 1) / per_task;
  runtime::Relaxed<Duration::rep> for_pages_ns;
  const bool is_rescan = !cards::is_tracking();
  marker_.run(job, page_tasks + pause.share_count(), [&](Tracer& tracer, std::size_t task) {
    if (task >= page_tasks) return pause.scan_share(tracer, task - page_tasks);
    const std::span<const Pages> rest = dirty_.span().subspan(task * per_task);
    const Instant start = is_rescan ? platform::now() : Instant{};
    scan_old_objects(tracer, rest.first(std::min(rest.size(), per_task)));
    if (is_rescan) for_pages_ns += (platform::now() - start).count();
  });
  sample_.rescan = Duration(for_pages_ns) / workers_;
  event_.end_phase("mark");
  sample_.fixed += pause.scanning_time(workers_);
  unreached_.begin(pause, &young_blocks_, queue_moves ? Unreached::Queue::doomed : Unreached::Queue::marked);
  unreached_.run(job);
  runtime::embedder().after_trace(marker_, workers_);
  flag_large_tails(0);
  sample_.for_dead = event_.end_phase("dead objects");
  if (options.verify) verify_trace(pause, Trace::young, false);
}

Event& YoungCollection::begin(EventKind kind, const YoungRequest& request) {
  workers_ = request.workers == Workers::all ? pause_workers() : 1;
  sample_ = {};
  process_time_before_ = platform::process_time();
  return event_ = Event(kind, request.name, request.cause);
}

bool YoungCollection::find_roots(Pause& pause) {
  sample_.disturbed = runtime::destructor_queue::take_old_activity();
  const char* failure = pause.failure();
  if (failure == nullptr && (failure = find_written_pages()) != nullptr) policy_.give_up_generations();
  if (failure != nullptr) {
    pause.end();
    report_skipped(event_.cause, failure);
    return false;
  }
  sample_.threads = count_allocating(runtime::drop_all_runs());
  runtime::drop_all_caches();
  list_young_blocks(young_blocks_);
  event_.end_phase("roots");
  sample_.fixed = pause.own_time();
  return true;
}

void YoungCollection::update_remembered_sets(Regions& regions) {
  // A page that stays unprotected is reported again in each pause, so it need not go into the sets.
  const auto protected_pages = std::partition(dirty_.begin(), dirty_.end(), [](Pages pages) {
    return is_allocated_in(pages.block) || !cards::was_protected(pages.block);
  });
  regions.remember({protected_pages, dirty_.end()}, workers_);
  for (const Pages pages : std::span(dirty_.begin(), protected_pages))
    cards::of(Reader::young, pages.block) |= pages.cards;
  event_.end_phase("remembered sets");
}

void YoungCollection::evacuate(const Pause& pause, const CollectionSet& old) {
  event_.moved = collectors::evacuate(
      pause, {workers_, policy_.tenuring_age(), young_blocks_, old.blocks.span(), dirty_.span(), old.words.span()});
}

void YoungCollection::sweep(Pause& pause, bool during_cycle) {
  runtime::early_release::forget(Trace::young);
  const runtime::YoungSweep sweep = sweep_young_blocks(young_blocks_.span(), policy_, workers_);
  if (!during_cycle) protect_large_roots();
  ledger.live_bytes = saturating_sub(ledger.used(), sweep.totals.doomed);
  ledger.promoted_bytes += sweep.promoted;
  ledger.young_collections += 1;
  event_.end_phase("sweep");
  pause.end();
  runtime::on_sweep_end(Trace::young, sweep.totals.doomed);

  // Time that was lost to other programs is no reason to change course.
  sample_.pause = std::min(event_.total_pause, platform::process_time() - process_time_before_);
  sample_.fixed = std::min(sample_.fixed, std::max(sample_.pause - sample_.for_dead, Duration{}));
  sample_.rescan = std::min(sample_.rescan, std::max(sample_.pause - sample_.for_dead - sample_.fixed, Duration{}));
  sample_.live = ledger.live_bytes;
  sample_.freed = std::max(sweep.totals.freed, sweep.totals.doomed);
  sample_.doomed = sweep.totals.doomed;
  sample_.by_age = sweep.by_age;
  sample_.faults = cards::take_fault_count();
  event_.promoted = sweep.promoted;
  event_.survivors = sweep.totals.live + sweep.totals.doomed - sweep.promoted;
}

void YoungCollection::log_regions() {
  event_.predicted = predict_pause();
  if (!observers::want_remarks()) return;
  const RegionCensus census = count_regions();
  event_.remark("regions: %zu eden, %zu survivor, %zu old, %zu humongous", census.eden, census.survivor, census.old,
                census.humongous);
}

void YoungCollection::finish(Duration evacuating) {
  pause_length_.learn(1, event_.total_pause - evacuating);
  if (!policy_.generational()) event_.remark("young collections cost more than they save, and pause for now");
  event_.eden = policy_.eden();
  event_.finish();
}

bool YoungCollection::run(const YoungRequest& request, Regions& regions, Instant last_collection, bool during_cycle) {
  Pause pause(begin(EventKind::young, request), "young", runtime::RootScope::young);
  if (!find_roots(pause)) return false;
  mark(pause);
  if (regions.is_ready()) regions.miss_turn();
  if (regions.has_candidates()) update_remembered_sets(regions);
  if (may_move()) {
    cards::list(Reader::young, dirty_);  // Only these pages point at young objects.
    evacuate(pause, {});
    event_.end_phase("copy");
  }
  if (request.logs_regions) log_regions();
  sweep(pause, during_cycle);

  // A pause that came early says nothing of how a full eden behaves.
  sample_.running = event_.start - last_collection;
  if (!regions.is_ready() && options.collect_every == 0) policy_.after_young(sample_);
  finish({});
  return true;
}

}  // namespace gleaner::collectors
