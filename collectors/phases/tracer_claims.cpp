// The half of the tracer that looks up the targets of gathered words, and claims them.
#include "collectors/phases/marker.hpp"
#include "platform/x86_64/processor.hpp"
#include "runtime/heap/blacklist.hpp"
#include "runtime/references/references.hpp"

namespace gleaner::collectors {
namespace {

using runtime::kAddressMask;
using runtime::kBlockBytes;

/// Calls `body` with the purpose as a template argument.
template <class Body>
[[gnu::always_inline]] inline void with_purpose(Purpose purpose, Body body) {
  switch (purpose) {
    case Purpose::mark:
      return body.template operator()<Purpose::mark>();
    case Purpose::doom:
      return body.template operator()<Purpose::doom>();
    case Purpose::disown:
      return body.template operator()<Purpose::disown>();
  }
}

/// Drops the offsets that lead to old blocks, as most on an old page do. This table is small enough to be in the cache.
/// `offsets` has zeros in its slack.
std::span<Bytes> only_into_young_blocks(std::span<Bytes> offsets) {
  const std::uint8_t* block_flags = heap.block_flags;
  // Often all are dropped, and finding that out takes no store. The loads are atomic so that they stay single ones.
  unsigned all_flags = 0;
  for (const Bytes* some = offsets.data(); some < offsets.data() + offsets.size(); some += kLoopSlack) {
#pragma GCC unroll 8
    for (std::size_t lane = 0; lane < kLoopSlack; ++lane)
      all_flags |= __atomic_load_n(block_flags + some[lane] / kBlockBytes, __ATOMIC_RELAXED);
  }
  if ((all_flags & runtime::block_flag::kYoung) == 0) return {};
  Bytes* kept = offsets.data();
  for (const Bytes offset : offsets) {
    *kept = offset;
    kept += block_flags[offset / kBlockBytes] & runtime::block_flag::kYoung;
  }
  std::fill_n(kept, kLoopSlack, 0);
  return {offsets.data(), kept};
}

}  // namespace

/// Does not branch on any state until it has asked for them all.
template <Purpose Aim>
void Tracer::claim(std::span<const Bytes> offsets) {
  const Claimer<Aim> claimer{marker_.trace_, marker_.concurrent_};
  const std::uint8_t flags = loops_.look_up(offsets, claimer.kIgnored, targets_);
  if (Aim == Purpose::disown) flags_seen_ |= flags;
  for (std::size_t first = 0; first < offsets.size(); first += 64) {
    const auto count = static_cast<unsigned>(offsets.size() - first);
    const SlotState* found = &targets_.found[first];
    if (Aim == Purpose::mark && claimer.trace == Trace::young && slot_state::kIsYoung.find(found, count) != 0)
      seen_ |= slot_state::kYoung;
    std::uint64_t unusual = slot_state::kIsVacant.find(found, count);
    if (Aim == Purpose::doom) unusual |= watched_by(claimer.trace).find(found, count);
    Item* top = stack_.end();
    platform::for_each_bit(claimer.candidates(found, count), [&](unsigned index) {
      const Item item = targets_.items[first + index];
      if (!claimer.claim(targets_.states[first + index], item)) return;
      *top = item;
      top += item != 0 ? 1 : 0;
    });
    stack_.set_end(top);
    platform::for_each_bit(unusual, [&](unsigned index) {
      const Bytes offset = offsets[first + index];
      claim_unusual<Aim>(offset, heap.descriptor(static_cast<BlockIndex>(offset / kBlockBytes)));
    });
  }
}

void Tracer::claim_gathered() {
  std::span<Bytes> offsets(offsets_.data(), std::exchange(count_, 0));
  if (under_valgrind_) [[unlikely]] {
    platform::valgrind::declare_defined(offsets.data(), offsets.size_bytes());  // As in gather().
  }
  std::fill_n(offsets.data() + offsets.size(), kLoopSlack, 0);  // These lead nowhere, since no block starts the heap.
  if (marker_.trace_ == Trace::young && marker_.purpose_ == Purpose::mark) offsets = only_into_young_blocks(offsets);
  if (offsets.empty()) return;
  stack_.reserve(stack_.size() + offsets.size() + 1);
  with_purpose(marker_.purpose_, [&]<Purpose Aim> {
    for (std::size_t at = 0; at < offsets.size(); at += Targets::kMost)
      claim<Aim>(offsets.subspan(at, std::min(offsets.size() - at, Targets::kMost)));
  });
}

/// Follows a list one object at a time. A batch of one or two would be all overhead, and on a list the branches are
/// predictable.
void Tracer::follow_narrowly() {
  constexpr Bytes kLongest = 128;
  stack_.reserve(kNarrow + kLongest / sizeof(Word) + 1);
  const SlotTables lookup;
  const Claimer<Purpose::mark> claimer{marker_.trace_, marker_.concurrent_};
  const Bytes heap_size = heap.size;
  Item* bottom = stack_.begin();
  Item* top = stack_.end();
  // The last pointer that led to a push. If it is that object's address, as it mostly is, the processor can go on to
  // read the object on a predicted branch, before the lookup that gives the same address has ended.
  Word latest = 0;
  unsigned steps = 0;
  for (; steps < 256 && top != bottom && top < bottom + kNarrow && top[-1] >> kItemSizeShift <= kLongest; ++steps) {
    const Range object = range_of(*--top);
    const Address start(platform::predicted(object.begin.value(), latest));
    for (Bytes at = 0; at < object.size(); at += sizeof(Word)) {
      const Word word = (start + at).load();
      const Bytes offset = (word & kAddressMask) - lookup.base;
      if (offset >= heap_size) continue;
      const Word descriptor = lookup.descriptor_at(offset);
      const Word flags = descriptor >> SlotTables::kFlagsShift;
      if ((flags & (SlotTables::kChecked | BlockDescriptor::kExplicit)) != BlockDescriptor::kSmall) [[unlikely]] {
        offsets_[count_++] = offset;
        if (count_ + kLongest / sizeof(Word) >= kBatchOffsets) steps = 256;
      } else if (claimer.claim(lookup.state_at(offset, descriptor), 0) && (flags & BlockDescriptor::kScanned) != 0) {
        *top++ = lookup.item_at(offset, descriptor);
        latest = word;
      }
    }
  }
  stack_.set_end(top);
  narrowness_ += steps;
}

/// Claims one object of any kind. The vector path leaves large objects, weak-map keys and false pointers to this.
template <Purpose Aim>
[[gnu::noinline]] void Tracer::claim_unusual(Bytes offset, BlockDescriptor descriptor) {
  const Claimer<Aim> claimer{marker_.trace_, marker_.concurrent_};
  const bool large = descriptor.has(BlockDescriptor::kLarge);
  const bool lists_false = Aim == Purpose::mark && marker_.lists_false_pointers_;
  if (!large && !descriptor.has(BlockDescriptor::kSmall))
    return lists_false ? runtime::blacklist::add(heap.base + offset) : void();
  if (descriptor.has(claimer.kIgnored)) return;
  const auto block = static_cast<BlockIndex>(offset / kBlockBytes - (large ? descriptor.reciprocal : 0));
  const unsigned index = large ? 0 : descriptor.slot_at(offset);
  SlotState* state = heap.states_of(block, descriptor) + index;
  seen_ |= slot_state::load(state);
  flags_seen_ |= descriptor.flags;
  if (lists_false && !slot_state::in_use(slot_state::load(state))) runtime::blacklist::add(heap.base + offset);
  if (Aim == Purpose::doom && watched_by(claimer.trace).matches(slot_state::load(state)))
    marker_.watched_targets.push_back(heap.base + offset);
  // Any large object may be freed by hand meanwhile, so those are claimed as malloc blocks are.
  const bool is_malloc = descriptor.has(BlockDescriptor::kExplicit) || (large && Aim != Purpose::disown);
  if (!claimer.claim(Address::of(state).value(), heap.start_of(block).value() | (is_malloc ? kMallocItem : 0))) return;

  const Slot slot{heap.start_of(block) + Bytes{index} * descriptor.slot_size,
                  large ? heap.blocks[block].large_size.load(std::memory_order_relaxed) : descriptor.slot_size, state,
                  block, index};
  if ((large ? heap.descriptor(block) : descriptor).has(BlockDescriptor::kAttached)) {
    // A dead key's entries go before any destructor runs.
    if (Aim == Purpose::mark) runtime::for_each_attached(slot, [&](Address value) { attached_.push_back(value); });
    if (marker_.reports_attached_) reported_.push_back(slot.address);
    if (runtime::is_untracked_stack(slot)) marker_.add_large({slot.range(), true});
  }
  if (!descriptor.has(BlockDescriptor::kScanned)) return;
  if (large) {
    marker_.add_large({slot.range(), descriptor.has(BlockDescriptor::kUnaligned)});
  } else {
    stack_.push_back(item_for(slot.address.value(), slot.size, descriptor.flags));
  }
}

}  // namespace gleaner::collectors
