// The half of the tracer that looks up the targets of gathered words, and claims them.
#include "collectors/phases/marker.hpp"
#include "collectors/phases/slot_lookup.hpp"
#include "platform/x86_64/word_vector.hpp"
#include "runtime/heap/blacklist.hpp"
#include "runtime/references/references.hpp"

namespace gleaner::collectors {
namespace {

using platform::lane_bits;
using platform::load_words;
using platform::multiply_low;
using platform::store_words;
using platform::WordVector;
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

}  // namespace

template <Purpose Aim>
void Tracer::claim_offsets(std::span<const Bytes> all) {
  for (const Bytes offset : all)
    claim_unusual<Aim>(offset, heap.descriptor(static_cast<BlockIndex>(offset / kBlockBytes)));
}

/// Looks up four offsets at a time, and does not branch on a state until it has asked for 64 of them.
template <Purpose Aim>
GLEANER_WORD_VECTORS void Tracer::claim_offsets_in_vectors(std::span<Bytes> all) {
  using Look = SlotLookup<Aim>;
  static constexpr SlotState kNothing = slot_state::kFree;
  const Look lookup(marker_.trace_, marker_.concurrent_);
  std::fill_n(all.data() + all.size(), 3, 0);  // The heap starts with a gap.
  std::array<Word, 64> states, items;
  std::array<SlotState, 64> found{};
  WordVector flags_seen{};
  for (std::size_t first = 0; first < all.size(); first += found.size()) {
    const Bytes* offsets = all.data() + first;
    const auto count = static_cast<unsigned>(std::min(all.size() - first, found.size()));
    WordVector odd_flags{};
    std::uint64_t repeated = 0;
    WordVector previous{};
    for (std::size_t at = 0; at < count; at += 4) {
      const WordVector offset = load_words(offsets + at);
      const WordVector descriptor{lookup.descriptor_at(offsets[at]), lookup.descriptor_at(offsets[at + 1]),
                                  lookup.descriptor_at(offsets[at + 2]), lookup.descriptor_at(offsets[at + 3])};
      const WordVector flags = descriptor >> Look::kFlagsShift;
      const auto usual = (flags & Look::kChecked) == BlockDescriptor::kSmall;
      odd_flags |= (usual | ((flags & Look::kIgnored) != 0)) ? WordVector{} : flags;
      if (Aim == Purpose::disown) flags_seen |= flags;
      const WordVector index = multiply_low(offset % kBlockBytes, descriptor) >> 32;
      const WordVector row = (offset / kBlockBytes + lookup.slot_table_bias) << (descriptor >> Look::kTierShift & 0xff);
      const WordVector state = usual ? row + index + lookup.state_table : Address::of(&kNothing).value();
      store_words(&states[at], state);
      // A container's three pointers lead to one block, and the branch on the later two would be hard to predict.
      repeated |= lane_bits(state == __builtin_shufflevector(previous, state, 3, 4, 5, 6)) << at;
      previous = state;
      const WordVector size = descriptor >> Look::kSlotSizeShift & 0xffff;
      WordVector item;
      make_item<WordVector>(item, (offset & -kBlockBytes) + lookup.base + multiply_low(index, size), size, flags);
      store_words(&items[at], item);
    }
    for (std::size_t at = 0; at < count; at += 4) {
#pragma GCC unroll 4
      for (std::size_t lane = 0; lane < 4; ++lane)
        found[at + lane] = slot_state::load(Address(states[at + lane]).as<SlotState>());
    }
    if (Aim == Purpose::mark && slot_state::kIsYoung.find(found.data(), count) != 0) seen_ |= slot_state::kYoung;
    // Words that lead to no small object read as free.
    const bool lists_false = Aim == Purpose::mark && marker_.lists_false_pointers_;
    std::uint64_t unusual =
        lists_false || lane_bits(odd_flags != 0) != 0 ? slot_state::kIsVacant.find(found.data(), count) : 0;
    if (Aim == Purpose::doom) unusual |= watched_by(lookup.trace).find(found.data(), count) & ~repeated;
    Item* top = stack_.end();
    for (std::uint64_t rest = lookup.candidates(found.data(), count) & ~repeated; rest != 0; rest &= rest - 1) {
      const auto index = static_cast<std::size_t>(__builtin_ctzll(rest));
      if (!lookup.claim(states[index], (items[index] & kMallocItem) != 0)) continue;
      *top = items[index];
      top += items[index] != 0 ? 1 : 0;
    }
    stack_.set_end(top);
    for (; unusual != 0; unusual &= unusual - 1) {
      const Bytes offset = offsets[__builtin_ctzll(unusual)];
      claim_unusual<Aim>(offset, std::bit_cast<BlockDescriptor>(lookup.descriptor_at(offset)));
    }
  }
  flags_seen_ |= static_cast<std::uint8_t>(flags_seen[0] | flags_seen[1] | flags_seen[2] | flags_seen[3]);
}

[[gnu::noinline]] void Tracer::claim_gathered() {
  const auto filter = has_vectors_ ? platform::filter_words_avx2 : platform::filter_words;
  if (count_ == 0) return;
  claim({words_.data(), filter(words_.data(), std::exchange(count_, 0), address_mask(marker_.purpose_), heap.range())});
}

void Tracer::claim(std::span<Bytes> offsets) {
  if (under_valgrind_) [[unlikely]] {
    // These come from uninitialised memory without a branch, so Memcheck would distrust all that follows from them.
    platform::valgrind::declare_defined(&offsets, sizeof(std::span<Bytes>));
    platform::valgrind::declare_defined(offsets.data(), offsets.size_bytes());
  }
  if (marker_.trace_ == Trace::young && marker_.purpose_ == Purpose::mark) {
    // Most words on an old page lead to old blocks, and this table is small enough to be in the cache.
    const std::uint8_t* block_flags = heap.block_flags;
    Bytes* kept = offsets.data();
    for (const Bytes offset : offsets) {
      *kept = offset;
      kept += block_flags[offset / kBlockBytes] & runtime::block_flag::kYoung;
    }
    offsets = {offsets.data(), kept};
  }
  stack_.reserve(stack_.size() + offsets.size() + 1);
  with_purpose(marker_.purpose_, [&]<Purpose Aim> {
    has_vectors_ ? claim_offsets_in_vectors<Aim>(offsets) : claim_offsets<Aim>(offsets);
  });
}

/// Follows a list one object at a time. A batch of one or two would be all overhead, and on a list the branches are
/// predictable.
void Tracer::follow_narrowly() {
  using Look = SlotLookup<Purpose::mark>;
  constexpr Bytes kLongest = 128;
  stack_.reserve(kNarrow + kLongest / sizeof(Word) + 1);
  const Look lookup(marker_.trace_, marker_.concurrent_);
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
      const Word flags = descriptor >> Look::kFlagsShift;
      if ((flags & (Look::kChecked | BlockDescriptor::kExplicit)) != BlockDescriptor::kSmall) [[unlikely]] {
        words_[count_++] = word;
        if (count_ >= kBatchWords) steps = 256;
      } else if (lookup.claim(lookup.state_at(offset, descriptor), false) && (flags & BlockDescriptor::kScanned) != 0) {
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
  const SlotLookup<Aim> lookup(marker_.trace_, marker_.concurrent_);
  const bool large = descriptor.has(BlockDescriptor::kLarge);
  const bool lists_false = Aim == Purpose::mark && marker_.lists_false_pointers_;
  if (!large && !descriptor.has(BlockDescriptor::kSmall))
    return lists_false ? runtime::blacklist::add(heap.base + offset) : void();
  if (descriptor.has(lookup.kIgnored)) return;
  const auto block = static_cast<BlockIndex>(offset / kBlockBytes - (large ? descriptor.reciprocal : 0));
  const unsigned index = large ? 0 : descriptor.slot_at(offset);
  SlotState* state = heap.states_of(block, descriptor) + index;
  seen_ |= slot_state::load(state);
  flags_seen_ |= descriptor.flags;
  if (lists_false && !slot_state::in_use(slot_state::load(state))) runtime::blacklist::add(heap.base + offset);
  if (Aim == Purpose::doom && watched_by(lookup.trace).matches(slot_state::load(state)))
    marker_.watched_targets.push_back(heap.base + offset);
  // Any large object may be freed by hand meanwhile, so those are claimed as malloc blocks are.
  if (!lookup.claim(Address::of(state).value(),
                    descriptor.has(BlockDescriptor::kExplicit) || (large && Aim != Purpose::disown)))
    return;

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
