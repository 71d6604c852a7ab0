#include "collectors/phases/regions.hpp"

#include "runtime/base/check.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/heap/blocks.hpp"

namespace gleaner::collectors {
namespace {

using platform::Locked;
using runtime::Half;
using runtime::kBlockBytes;

constexpr BlockIndex kBlocksPerRegion = kRegionBytes / kBlockBytes;
/// In a block that is half full, promotions fill the holes for less than copying costs.
constexpr unsigned kFullestLevel = 3;
/// Mixed pauses start only if they can free one part in this many of the heap.
constexpr Bytes kWasteDivisor = 20;
/// Copying this many bytes takes about as long as checking and rewriting one remembered word.
constexpr double kBytesPerUnit = 1024;

/// Calls `visit(block)`, with the class's lock, if it is listed and sparse enough and its objects may move.
template <class Visit>
void if_worth_emptying(BlockIndex index, Visit visit) {
  runtime::SlotClass* slot_class = heap.blocks[index].slot_class.load(std::memory_order_acquire);
  if (slot_class == nullptr || slot_class->is_large() || !slot_class->type->has(detail::movable)) return;
  const Locked guard(*slot_class->lock);
  const runtime::Block& block = heap.blocks[index];
  if (block.slot_class == slot_class && block.list != 0 && block.list <= kFullestLevel + 1)
    visit(block.free_slots * slot_class->slot_size);
}

}  // namespace

struct Regions::Candidate {
  BlockIndex first;
  /// A bit for each of its blocks that is to be emptied.
  std::uint8_t blocks;
  Bytes live, reclaimable;
  platform::Lock lock;
  platform::OwnVector<Address> words;

  [[nodiscard]] double work() const {
    return static_cast<double>(words.size()) + static_cast<double>(live) / kBytesPerUnit + 16;
  }
  [[nodiscard]] double yield() const { return static_cast<double>(reclaimable) / work(); }
  template <class Visit>
  void for_each_block(Visit visit) const {
    for (unsigned bits = blocks; bits != 0; bits &= bits - 1) {
      // The program may have emptied it by hand, and the block may be something else by now.
      const BlockIndex block = first + static_cast<BlockIndex>(std::countr_zero(bits));
      if (heap.descriptor(block).has(BlockDescriptor::kSmall) && heap.descriptor(block).has(BlockDescriptor::kMovable))
        visit(block);
    }
  }
};
static_assert(kBlocksPerRegion == 8);

Regions::Number* Regions::number_of(BlockIndex block) const {
  const auto second = static_cast<BlockIndex>(heap.block_count() / 2);
  const auto& table = numbers_[block < second ? 0 : 1];
  const BlockIndex index = block < second ? block : block - second;
  return index < table.size() ? &table[index] : nullptr;
}

/// With `seen`, which has an entry for each word of the pages' block, a word goes into a set only once.
void Regions::remember_pages(Pages pages, Selection selection, Number* seen) {
  const BlockDescriptor descriptor = heap.descriptor(pages.block);
  const auto remember_word = [&](Address where, Address target) {
    const Number* entry = number_of(heap.block_at(target));
    const Number number = entry != nullptr ? *entry : 0;
    const bool known =
        seen != nullptr && std::exchange(seen[where.value() % kBlockBytes / sizeof(Word)], number) == number;
    if (known || number == 0) return;
    const Locked guard(by_number_[number]->lock);
    by_number_[number]->words.push_back(where);
  };
  for_each_stretch(pages, selection, [&](Range stretch) {
    if (!may_be_stack(descriptor))
      return for_each_pointer(stretch, descriptor.has(BlockDescriptor::kUnaligned), remember_word);
    for_each_unaligned_pointer(stretch, [&](Address where, Address target) {
      const Range reach = reach_of(target);
      remember_word(where, reach.begin);
      if (heap.block_at(reach.end - 1) != heap.block_at(reach.begin)) remember_word(where, reach.end - 1);
    });
  });
}

void Regions::drop(Candidate* candidate) {
  for (BlockIndex block = candidate->first; block < candidate->first + kBlocksPerRegion; ++block) {
    if (Number* number = number_of(block)) *number = 0;
  }
  candidate->words.reset();
  platform::own_free(candidate, sizeof *candidate);
}

std::size_t Regions::choose_candidates() {
  Bytes total = 0;
  runtime::for_each_block([&](BlockIndex block, const runtime::SlotClass&) {
    if_worth_emptying(block, [&](Bytes free) { total += free; });
  });
  const bool forced = runtime::options.collect_every != 0;
  if (!forced && total < std::max(runtime::block_pool::bytes_in_use() / kWasteDivisor, 2_MiB)) return 0;

  by_number_.resize(1);
  for (const Half half : {Half::scanned, Half::pointer_free}) {
    const runtime::BlockSpan used = heap.used(half);
    numbers_[static_cast<unsigned>(half)].resize(used.end - used.begin);
    for (BlockIndex block = used.begin; block < used.end && by_number_.size() < std::numeric_limits<Number>::max();
         ++block) {
      if_worth_emptying(block, [&](Bytes free) {
        const BlockIndex first = block - block % kBlocksPerRegion;
        if (candidates_.empty() || candidates_.back()->first != first) {
          candidates_.push_back(platform::own_new<Candidate>());
          candidates_.back()->first = first;
          by_number_.push_back(candidates_.back());
        }
        Candidate* candidate = candidates_.back();
        *number_of(block) = static_cast<Number>(by_number_.size() - 1);
        candidate->blocks |= static_cast<std::uint8_t>(1U << block % kBlocksPerRegion);
        candidate->reclaimable += free;
        candidate->live += kBlockBytes - free;
        runtime::unlist(block);
      });
    }
  }
  to_scan_ = heap.used(Half::scanned);
  return candidates_.size();
}

bool Regions::build_remembered_sets(const Limit& limit) {
  for (; to_scan_.begin < to_scan_.end; ++to_scan_.begin) {
    if (to_scan_.begin % 4 == 0 && limit.reached()) return false;
    remember_pages({to_scan_.begin, kAllCards}, kAllObjects, nullptr);
  }
  std::sort(candidates_.begin(), candidates_.end(),
            [](const Candidate* a, const Candidate* b) { return a->yield() < b->yield(); });
  ready_ = true;
  missed_turns_ = 0;
  return true;
}

void Regions::abandon() {
  // The next whole-heap sweep lists their blocks again.
  for (Candidate* candidate : candidates_) drop(candidate);
  candidates_.reset();
  for (Seen* seen : seen_by_block_) platform::own_free(seen, sizeof *seen);
  seen_by_block_.reset();
  ready_ = false;
}

void Regions::miss_turn() {
  constexpr unsigned kMostMissed = 16;
  if (++missed_turns_ > kMostMissed) abandon();
}

void Regions::remember(std::span<const Pages> written, unsigned workers) {
  GLEANER_CHECK(runtime::is_in_pause(), "the world is stopped");
  seen_by_block_.resize(heap.used(Half::scanned).end);
  for_each_task(workers, written.size(), 32, [&](unsigned, std::size_t index) {
    const Pages pages = written[index];
    // Only large objects are likely to be written again and again, and to hold many pointers on a page.
    const BlockDescriptor descriptor = heap.descriptor(pages.block);
    Seen*& seen = seen_by_block_[pages.block];
    const bool dense = descriptor.has(BlockDescriptor::kLarge) && !descriptor.has(BlockDescriptor::kUnaligned);
    if (dense && seen == nullptr) seen = platform::own_new<Seen>();
    remember_pages(pages, kOldObjects, dense ? seen->data() : nullptr);
  });
}

void Regions::take_best(Duration budget, CollectionSet& set) {
  GLEANER_CHECK(runtime::is_in_pause(), "the world is stopped");
  do {
    Candidate* candidate = candidates_.pop_back();
    candidate->for_each_block([&](BlockIndex block) { set.blocks.push_back(block); });
    set.words.append(candidate->words.span());
    set.work += candidate->work();
    ++set.regions;
    drop(candidate);
  } while (!candidates_.empty() && cost_per_unit_.predict(set.work + candidates_.back()->work()) <= budget);
  set.predicted = cost_per_unit_.predict(set.work);
  ready_ = !candidates_.empty();
  missed_turns_ = 0;
}

void Regions::learn(const CollectionSet& set, Duration took) { cost_per_unit_.learn(set.work, took); }

RegionCensus count_regions() {
  RegionCensus count{};
  for (const Half half : {Half::scanned, Half::pointer_free}) {
    const runtime::BlockSpan used = heap.used(half);
    for (BlockIndex first = used.begin; first < used.end; first += kBlocksPerRegion) {
      unsigned flags = 0;
      unsigned block_flags = 0;
      for (BlockIndex block = first; block < std::min(first + kBlocksPerRegion, used.end); ++block) {
        flags |= heap.descriptor(block).flags;
        block_flags |= heap.block_flags[block];
      }
      if (flags == 0) continue;
      ++((flags & BlockDescriptor::kSmall) == 0                   ? count.humongous
         : (block_flags & runtime::block_flag::kAllocatedIn) != 0 ? count.eden
         : (block_flags & runtime::block_flag::kYoung) != 0       ? count.survivor
                                                                  : count.old);
    }
  }
  return count;
}

}  // namespace gleaner::collectors
