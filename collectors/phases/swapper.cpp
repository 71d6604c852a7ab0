#include "collectors/phases/swapper.hpp"

#include <cerrno>

#include "collectors/control/driver.hpp"
#include "collectors/phases/cards.hpp"
#include "collectors/phases/swap_hazards.hpp"
#include "platform/page_holder.hpp"
#include "platform/pagemap.hpp"
#include "runtime/base/beacon.hpp"
#include "runtime/base/stall.hpp"
#include "runtime/heap/lost_blocks.hpp"
#include "runtime/heap/quarantine.hpp"
#include "runtime/heap/swap_space.hpp"
#include "runtime/heap/sweep.hpp"
#include "runtime/roots/roots.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::collectors::swapper {
namespace {

using platform::PageHolder;
using runtime::BlockSpan;
using runtime::Half;
using runtime::kBlockBytes;
using runtime::ledger;
using runtime::options;
namespace lost_blocks = runtime::lost_blocks;
namespace swap_space = runtime::swap_space;

/// Switching this many takes about a millisecond.
constexpr std::size_t kBatchBlocks = 32;

/// One block of a batch.
struct Piece {
  BlockIndex block;
  /// Itself, or the first block of its large object.
  BlockIndex owner;
  /// Its place in the file is mapped already, here and perhaps in a child.
  bool in_place;
  bool wanted;
};

/// The work that follows one sweep.
struct Round {
  std::uint32_t sweep = 0;
  BlockIndex next = 0, end = 0;
  /// The large object that is being switched, and the block up to which it has been.
  BlockIndex owner = runtime::kNoBlock, switched_to = 0;
  /// The size of the slots that have left the tables.
  Bytes swapped = 0;
};

/// Set under the collector lock. From the pause that follows, change_mapping() takes that lock.
constinit runtime::Relaxed<bool> active;

// The rest is under the collector lock.
constinit Round round;
constinit platform::OwnVector<Piece> batch;
constinit runtime::RangeSet plain;
constinit SwapHazards swap_hazards;
constinit PageHolder holder;
constinit bool can_hold = false;
constinit Address copy;  // Room for PageHolder::kMostHeld bytes.
constinit const char* obstacle = nullptr;

/// A heap with a limit must not fill up with leaks first.
Bytes threshold() {
  return options.max_heap != 0 ? std::min(options.swap_after, options.max_heap / 4) : options.swap_after;
}

Range range_of(BlockIndex block) { return Range::sized(heap.start_of(block), kBlockBytes); }
BlockSpan span_of(std::span<Piece> run) { return {run.front().block, run.back().block + 1}; }
Range range_of(std::span<Piece> run) { return heap.range(span_of(run)); }

/// Passes each run of up to `longest` wanted pieces that lie in a row and are alike in being in place.
void for_each_run(std::size_t longest, FunctionRef<void(std::span<Piece>)> visit) {
  for (Piece *first = batch.begin(), *end = first; first != batch.end(); first = end) {
    ++end;
    if (!first->wanted) continue;
    while (end != batch.end() && end->wanted && end->block == end[-1].block + 1 && end->in_place == first->in_place &&
           end < first + longest) {
      ++end;
    }
    visit({first, end});
  }
}

/// Leaves the pieces in memory, and frees whatever has been written for them.
void drop(std::span<Piece> run) {
  if (!run[0].in_place) swap_space::erase(range_of(run));
  for (Piece& piece : run) piece.wanted = false;
}

bool with_world_stopped(Event* event, FunctionRef<void()> body) {
  const runtime::Stall stall;
  const Instant start = platform::now();
  if (runtime::stop_world() != nullptr) return false;
  body();
  runtime::resume_world();
  if (event != nullptr) event->add_pause("swap", start);
  return true;
}

bool activate(Event& event) {
  if (active) return true;
  if (!lost_blocks::activate()) return false;
  if (!copy) copy = Address::of(platform::own_allocate(PageHolder::kMostHeld));
  active = true;
  // A call that change_mapping() began without the lock is in a NoStop, and so ends before this pause begins.
  active = with_world_stopped(&event, [] {});
  return active;
}

/// The program has written to these blocks, so they take memory again, and may go out again once they are at rest.
void recall_written(Range mapped) {
  const auto recall = [](Range written, bool /*present*/) {
    for (Address at = written.begin.down(kBlockBytes); at < written.end; at += kBlockBytes) lost_blocks::recall(at);
  };
  namespace pagemap = platform::pagemap;
  if (pagemap::open() == nullptr && !pagemap::scan_private(mapped, recall))
    static_cast<void>(pagemap::read_private(mapped, recall));
}

bool survey_mappings() {
  const Range used = heap.range(heap.used(Half::scanned));
  std::size_t count = 0;
  plain.clear();
  const bool known = runtime::for_each_mapping_in_detail(used, [&](const platform::Mapping& mapping, bool is_plain) {
    const Range part = mapping.range.within(used);
    ++count;
    const bool ours = mapping.inode != 0 && swap_space::is_mapped(heap.block_at(part.begin));
    if (is_plain && (mapping.inode == 0 || ours)) plain.add(part);
    if (ours && mapping.may_hold_private_pages) recall_written(part);
  });
  swap_space::set_mapping_count(count);
  return known;
}

/// Says whether there is work.
bool begin_round(Event& event) {
  // Early, so that the next sweep can note what it finds.
  if (!active && (ledger.leaked_bytes < threshold() / 2 || !activate(event))) return false;
  lost_blocks::prune_held_pointers();
  swap_space::unmap_vacated(&cards::watch_again);
  if (ledger.leaked_bytes < threshold()) return false;
  obstacle = survey_mappings() ? nullptr : "/proc/self/smaps cannot be read, so locked memory cannot be told apart";
  return obstacle == nullptr;
}

/// Before the round's first batch, and after the program may have closed descriptors. Gives null, or the obstacle.
const char* prepare() {
  if (const char* refusal = swap_space::open()) return refusal;
  can_hold = holder.open();
  return swap_hazards.survey(round.sweep, can_hold);
}

void choose_batch() {
  batch.clear();
  for (BlockIndex ready = runtime::kNoBlock; round.next < round.end && batch.size() < kBatchBlocks; ++round.next) {
    const BlockIndex block = round.next;
    const BlockDescriptor descriptor = heap.descriptor(block);
    if (!descriptor.has(BlockDescriptor::kExplicit)) continue;
    const BlockIndex owner = descriptor.has(BlockDescriptor::kLarge) ? block - descriptor.reciprocal : block;
    if (owner != ready && !lost_blocks::is_ready(owner)) continue;
    // The rest of an object is of no use once a part has had to stay.
    if (owner != block && owner != ready && (owner != round.owner || block != round.switched_to)) continue;
    if (owner == block && !plain.covers(heap.slots_of(owner)[0].range()) && descriptor.has(BlockDescriptor::kLarge))
      continue;
    ready = owner;
    if (plain.covers(range_of(block))) batch.push_back({block, owner, false, true});
  }
}

/// A large block may never have been touched. The last is written in any case, so that the file is long enough.
const char* write_sparsely(Range blocks) {
  Address begin = blocks.begin;
  for (Address at = blocks.begin; at + kBlockBytes < blocks.end; at += kBlockBytes) {
    if (!platform::is_all_zero(Range::sized(at, kBlockBytes))) continue;
    if (const char* failure = begin < at ? swap_space::write({begin, at}) : nullptr) return failure;
    begin = at + kBlockBytes;
  }
  return swap_space::write({begin, blocks.end});
}

/// Says whether any piece is left.
bool write_batch() {
  for (Piece& piece : batch) {
    piece.in_place = swap_space::has_place(piece.block);
    piece.wanted = swap_hazards.allows(piece.owner);
  }
  for_each_run(kBatchBlocks, [](std::span<Piece> run) {
    if (obstacle == nullptr && !run[0].in_place) obstacle = swap_space::check_room(range_of(run).size());
    if (obstacle != nullptr || !swap_space::is_worth_mappings(span_of(run))) {
      for (Piece& piece : run) piece.wanted = false;
    } else if (!run[0].in_place && (obstacle = write_sparsely(range_of(run))) != nullptr) {
      drop(run);
    }
  });
  return std::ranges::any_of(batch.span(), &Piece::wanted);
}

/// `copy` holds the same as `pages`, unless the kernel has just written to them.
bool replace(Range pages, FunctionRef<bool()> install) {
  return can_hold ? holder.replace(pages, copy, install) : install();
}

void hold_pointers(const Piece& piece) {
  // A pointer may lie across two blocks of a large object.
  const Range whole = heap.slots_of(piece.owner)[0].range();
  const Range block = range_of(piece.block);
  const bool large = heap.descriptor(piece.owner).has(BlockDescriptor::kLarge);
  for_each_unaligned_pointer(large ? Range{block.begin, block.end + runtime::kSeamBytes}.within(whole) : block,
                             [&](Address where, Address target) { lost_blocks::hold(piece.owner, where, target); });
}

void switch_run(std::span<Piece> run) {
  const Range blocks = range_of(run);
  if (!swap_space::can_afford(span_of(run)) || !swap_space::read(blocks, copy)) return drop(run);
  if (options.fault == runtime::Fault::lost_write) std::memcpy(copy.as(), blocks.begin.as(), blocks.size());
  if (std::memcmp(copy.as(), blocks.begin.as(), blocks.size()) != 0) {
    // The program is using one of them.
    if (run.size() == 1) return drop(run);
    for (Piece& piece : run) switch_run({&piece, 1});
    return;
  }
  if (!replace(blocks, [&] { return swap_space::map_over(blocks); })) drop(run);
}

/// Takes the objects whose blocks have all been switched out of the tables.
void take_out_switched() {
  for (const Piece& piece : batch) {
    if (piece.block == piece.owner) round.switched_to = round.owner = piece.owner;
    if (!piece.wanted || piece.owner != round.owner || piece.block != round.switched_to) continue;
    const BlockIndex end = ++round.switched_to;
    if (heap.start_of(end) < heap.slots_of(piece.owner)[0].range().end) continue;
    round.swapped += lost_blocks::take_out(piece.owner);
    if (piece.owner < batch[0].block) lost_blocks::release_tables({piece.owner, batch[0].block});
  }
  for_each_run(kBatchBlocks, [](std::span<Piece> run) { lost_blocks::release_tables(span_of(run)); });
}

/// The kernel would otherwise keep an empty page table for each 2 MiB that has ever leaked.
void drop_page_tables() {
  const auto read_page = [](Address page) {
    return swap_space::read(Range::sized(page, kPageBytes), copy) ? copy : Address();
  };
  Range stretch;
  for (const Piece& piece : batch) {
    if (!piece.wanted || stretch.contains(heap.start_of(piece.block))) continue;
    stretch = Range::sized(heap.start_of(piece.block).down(kHugePageBytes), kHugePageBytes);
    bool is_whole = plain.covers(stretch) && swap_hazards.is_clear(stretch);
    for (BlockIndex block = heap.block_at(stretch.begin); is_whole && block < heap.block_at(stretch.end); ++block)
      is_whole = swap_space::is_mapped(block) && swap_space::has_place(block);
    if (is_whole) platform::drop_page_table(stretch, read_page);
  }
}

void switch_batch() {
  // The descriptors are looked at again, since the program ran until now.
  const bool possible = swap_space::is_open() && (!can_hold || holder.is_open()) && swap_hazards.look_at_pause();
  // A place that is mapped may be a hole, so rewriting it may take room.
  const auto in_place = static_cast<Bytes>(std::ranges::count(batch.span(), true, &Piece::in_place));
  if (possible && in_place != 0 && obstacle == nullptr) obstacle = swap_space::check_room(in_place * kBlockBytes);
  const bool may_rewrite = in_place != 0 && obstacle == nullptr && swap_space::may_rewrite();
  for (Piece& piece : batch) {
    if (!piece.wanted) continue;
    const bool is_due = possible && lost_blocks::is_ready(piece.owner) && swap_hazards.allows_now(piece.owner);
    if (!is_due) drop({&piece, 1});
    // A failure here harms nothing, since the pages that the file still backs get the bytes that they had.
    if (is_due && piece.in_place && may_rewrite) static_cast<void>(swap_space::write(range_of(piece.block)));
    // While the pages are still at hand. Whatever is written later makes its page a root.
    if (is_due) hold_pointers(piece);
  }
  for_each_run((can_hold ? holder.capacity() : PageHolder::kMostHeld) / kBlockBytes, &switch_run);
  take_out_switched();
  drop_page_tables();
}

void end_round(Event& event) {
  static constinit bool warned = false;
  holder.close();
  round.next = round.end;
  if (round.swapped != 0) event.remark("%.1f MiB swapped out", to_mebibytes(round.swapped));
  const Bytes resident = saturating_sub(ledger.leaked_bytes, ledger.swapped_bytes);
  if (obstacle == nullptr && plain.runs().empty())
    obstacle = "the program has locked its memory, or kept it from dumps";
  if (obstacle == nullptr && resident >= 4 * threshold()) obstacle = swap_hazards.last_refusal();
  runtime::publish_obstacle(wire::Task::shedding_leaks, obstacle);
  if (obstacle == nullptr) return;
  event.remark("leaks stay in memory: %s", obstacle);
  if (!std::exchange(warned, true)) platform::warn("leaked blocks stay in memory: %s", obstacle);
  obstacle = nullptr;
}

/// In a pause.
bool copy_into_memory(Range pages) {
  platform::Replacement replacement(pages.end.up(kBlockBytes) - pages.begin.down(kBlockBytes));
  for (Address at = pages.begin.down(kBlockBytes); at < pages.end; at += kBlockBytes) {
    const Range block = Range::sized(at, kBlockBytes);
    if (!swap_space::is_mapped(heap.block_at(at))) continue;
    std::memcpy(copy.as(), at.as(), kBlockBytes);
    if (!replace(block, [&] { return replacement.move_over(block, copy); })) return false;
    swap_space::note_copied(block);
  }
  return true;
}

long change_under_lock(Range pages, FunctionRef<long()> call) {
  static constinit runtime::RangeSet changed;
  changed.clear();
  changed.add(pages);
  plain.remove(changed);
  // mlockall works on a file's pages too.
  if (pages == heap.range(Half::scanned)) return call();
  bool any_mapped = false;
  for (Address at = pages.begin.down(kBlockBytes); at < pages.end; at += kBlockBytes) {
    if (!swap_space::is_mapped(heap.block_at(at))) continue;
    lost_blocks::recall(at);
    any_mapped = true;
  }
  if (!any_mapped) return call();
  can_hold = holder.open();
  bool copied = false;
  with_world_stopped(nullptr, [&] { copied = (!can_hold || holder.is_open()) && copy_into_memory(pages); });
  holder.close();
  return copied ? call() : -EAGAIN;
}

}  // namespace

bool work(Event& event, const Limit& limit) {
  if (round.sweep != runtime::sweep_epoch) {
    round = {.sweep = runtime::sweep_epoch};
    runtime::finish_sweep();
    runtime::count_leaks();
    if (options.leaks != runtime::LeakPolicy::swap) return true;
    if (begin_round(event)) round.end = std::min(heap.used(Half::scanned).end, swap_space::capacity());
    if (round.end == 0 && obstacle == nullptr) {
      runtime::publish_obstacle(wire::Task::shedding_leaks, nullptr);
      return true;
    }
  }
  event.begin_phase();
  do {
    choose_batch();
    if (batch.empty() || (obstacle = prepare()) != nullptr || !write_batch()) continue;
    if (!with_world_stopped(&event, &switch_batch)) {
      for_each_run(kBatchBlocks, &drop);
      round.next = round.end;
    }
  } while (obstacle == nullptr && round.next < round.end && !limit.reached());
  event.end_phase("swap", false);
  if (obstacle == nullptr && round.next < round.end) return false;
  end_round(event);
  return true;
}

Bytes amend(WholeSample& sample) {
  const runtime::SparedLeaks spared = runtime::spared_leaks();
  const Bytes reached = sample.live - spared.found;
  const Bytes left = saturating_sub(sample.live, round.swapped);
  sample.live = left - std::min(left, spared.waiting);
  sample.doomed += left - sample.live;
  sample.freed += round.swapped;
  return reached;
}

long change_mapping(Range pages, FunctionRef<long()> call) {
  if (const runtime::NoStop no_stop; !active) return call();
  long result = 0;
  with_collector_lock([&] { result = change_under_lock(pages, call); });
  return result;
}

}  // namespace gleaner::collectors::swapper
