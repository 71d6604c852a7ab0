#include "collectors/phases/marker.hpp"

#include <immintrin.h>

#include "platform/x86_64/word_filter_avx2.hpp"
#include "runtime/heap/blacklist.hpp"
#include "runtime/heap/types.hpp"
#include "runtime/references/references.hpp"

namespace gleaner::collectors {
namespace {

using platform::Locked;
using runtime::kAddressMask;
using runtime::kBlockBytes;

constexpr unsigned kSizeShift = 48;
constexpr Word kUnalignedItem = Word{1} << 63;
/// Objects that the leader scans alone before it wakes the others.
constexpr std::size_t kRecruitAfter = 4096;
constexpr std::size_t kRecruitForTasks = 48;

/// Slots are aligned, so the lowest bit of an item is free to say that it is a malloc block.
constexpr Word kMallocItem = 1;
constexpr unsigned kExplicitShift = std::countr_zero(BlockDescriptor::kExplicit);

/// Zero if the object needs no scan. `Words` is a word or a vector of them.
template <class Words>
[[gnu::always_inline]] inline void make_item(Words& item, const Words& object, const Words& size, const Words& flags) {
  static_assert(BlockDescriptor::kScanned == 1 && BlockDescriptor::kUnaligned == 2);
  item = (object | size << kSizeShift | flags >> 1 << 63 | (flags >> kExplicitShift & kMallocItem)) & -(flags & 1);
}
Word item_for(Word object, Word size, Word flags) {
  Word item = 0;
  make_item(item, object, size, flags);
  return item;
}

Range range_of(Word item) {
  return Range::sized(Address(item & kAddressMask & ~kMallocItem), (item & ~kUnalignedItem) >> kSizeShift);
}

constexpr Word address_mask(Purpose purpose) { return purpose == Purpose::disown ? ~Word{0} : kAddressMask; }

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

/// The way from an offset in the heap to a small object, with the tables' addresses at hand, and the change of state
/// that claims it. It takes a descriptor as one word.
template <Purpose Aim>
struct Lookup {
  static constexpr unsigned kSlotSizeShift = 8 * offsetof(BlockDescriptor, slot_size),
                            kTierShift = 8 * offsetof(BlockDescriptor, tier),
                            kFlagsShift = 8 * offsetof(BlockDescriptor, flags);
  /// An object with a destructor answers for its own malloc blocks.
  static constexpr Word kIgnored = Aim == Purpose::disown ? BlockDescriptor::kDestructible : 0;
  static constexpr Word kChecked = BlockDescriptor::kSmall | BlockDescriptor::kAttached | kIgnored;

  Lookup(Trace trace, bool concurrent) : trace(trace), concurrent(concurrent) {}

  [[nodiscard]] Word descriptor_at(Bytes offset) const {
    return __atomic_load_n(descriptors + offset / kBlockBytes, __ATOMIC_RELAXED);
  }
  static Word index_at(Bytes offset, Word descriptor) {
    return Word{static_cast<std::uint32_t>(offset % kBlockBytes)} * static_cast<std::uint32_t>(descriptor) >> 32;
  }
  [[nodiscard]] Word state_at(Bytes offset, Word descriptor) const {
    return state_table + ((offset / kBlockBytes + slot_table_bias) << (descriptor >> kTierShift & 0xff)) +
           index_at(offset, descriptor);
  }
  [[nodiscard]] Word item_at(Bytes offset, Word descriptor) const {
    const Word size = descriptor >> kSlotSizeShift & 0xffff;
    return item_for(base + round_down(offset, kBlockBytes) + index_at(offset, descriptor) * size, size,
                    descriptor >> kFlagsShift);
  }
  [[nodiscard]] platform::BytePattern unclaimed() const {
    return Aim == Purpose::mark ? unreached_by(trace) : dead_after(trace);
  }
  /// One bit for each state that claim() might change.
  [[nodiscard]] std::uint64_t candidates(const SlotState* states, unsigned count) const {
    if constexpr (Aim != Purpose::disown) return unclaimed().find(states, count);
    return kAllObjects.find(states, count) & ~slot_state::kIsReclaimable.find(states, count);
  }
  /// Says whether the object is now the caller's to scan. Only malloc blocks are freed while a trace runs.
  [[nodiscard]] bool claim(Word where, bool is_malloc) const {
    SlotState& state = *Address(where).as<SlotState>();
    if constexpr (Aim != Purpose::disown) {
      return slot_state::flip_if(state, unclaimed(), Aim == Purpose::mark ? bit_of(trace) : slot_state::kDoomed,
                                 concurrent && is_malloc);
    }
    const SlotState before = slot_state::load(&state);
    const bool unreached = unreached_by(trace).matches(before);
    if (!slot_state::in_use(before) || slot_state::kIsReclaimable.matches(before) || (!unreached && !is_malloc))
      return false;
    const auto after = static_cast<SlotState>((before & ~slot_state::kAgeMask) | slot_state::kDisowned);
    return slot_state::replace(state, before, after, concurrent) && unreached;
  }

  const Trace trace;
  const bool concurrent;
  const Word base = heap.base.value();
  const Word state_table = Address::of(heap.state_table).value();
  const Bytes slot_table_bias = heap.slot_table_bias;
  const Word* const descriptors = Address::of(heap.descriptors).as<Word>();
};

using Four = Word __attribute__((vector_size(32)));

[[gnu::target("avx2")]] inline Four load_four(const Word* from) {
  Four words;
  std::memcpy(&words, from, sizeof words);
  return words;
}
[[gnu::target("avx2")]] inline void store_four(Word* to, Four words) { std::memcpy(to, &words, sizeof words); }
/// Of the low 32 bits of each.
[[gnu::target("avx2")]] inline Four multiply_low(Four left, Four right) {
  return reinterpret_cast<Four>(_mm256_mul_epu32(reinterpret_cast<__m256i>(left), reinterpret_cast<__m256i>(right)));
}
/// One bit for each lane of a comparison.
template <class Matches>
[[gnu::target("avx2")]] inline std::uint64_t lanes(Matches matches) {
  return static_cast<unsigned>(_mm256_movemask_pd(reinterpret_cast<__m256d>(matches)));
}

}  // namespace

/// Copies the words of `range` to `next`, and gives the end of the copy.
[[gnu::always_inline]] static inline Word* copy_words(Range range, Word* next) {
  const Bytes size = range.size();
  const auto copy = [&](Bytes at, Bytes length) {
    std::memcpy(reinterpret_cast<char*>(next) + at, (range.begin + at).as(), length);
  };
  if (size - 16 <= 16) [[likely]] {
    copy(0, 16);
    copy(size - 16, 16);
  } else if (size - 32 <= 64) {
    for (const Bytes at : {0, 32, 64}) copy(std::min(at, size - 32), 32);
  } else {
    copy(0, size);
  }
  return next + size / sizeof(Word);
}

/// The same for the words at any byte offset that may be pointers.
[[gnu::always_inline]] static inline Word* copy_unaligned(Range range, Word* next) {
  const Bytes lead = lead_in();
  for_each_unaligned_pointer(range, [&](Address, Address target) {
    *next++ = target.value();
    if (lead != 0) *next++ = target.value() + lead;
  });
  return next;
}

inline Word* Tracer::make_room(Word* next) {
  if (next < &words_[kBatchWords]) [[likely]] {
    return next;
  }
  count_ = static_cast<std::size_t>(next - words_.data());
  claim_gathered();
  return words_.data();
}

void Tracer::gather(Item object) {
  const Range range = range_of(object);
  Word* next = &words_[count_];
  const bool unaligned = (object & kUnalignedItem) != 0 && marker_.purpose_ != Purpose::disown;
  count_ = static_cast<std::size_t>(make_room(unaligned ? copy_unaligned(range, next) : copy_words(range, next)) -
                                    words_.data());
}

/// The sizes of malloc blocks vary too much to branch on, and a search of each for packed pointers would be all
/// overhead. So they are filtered a line at a time, and searched only if the heap's sixth byte turns up at an odd
/// place.
[[gnu::target("avx2,bmi,popcnt")]] void Tracer::claim_from_mixed_avx2(std::span<const Item> objects) {
  using platform::WordFilter;
  constexpr unsigned kMisplaced = ~(0x01010101U << kTagByte);
  const WordFilter filter(address_mask(marker_.purpose_), heap.range());
  const std::uint8_t tag = tag_byte_of(heap.base);
  Word* kept = offsets_.data();
  std::uint64_t others = 0;
  for (std::size_t index = 0; index < objects.size(); ++index) {
    const Range object = range_of(objects[index]);
    if (object.size() > kLongestFiltered) [[unlikely]] {
      others |= std::uint64_t{1} << index;
      continue;
    }
    unsigned tags = 0;
    const Word* words = object.begin.as<Word>();
    for (auto left = static_cast<std::ptrdiff_t>(object.size() / sizeof(Word)); left > 0; left -= 8, words += 8) {
      const WordFilter::Line line = WordFilter::load_first(words, static_cast<std::size_t>(left));
      tags |= WordFilter::find_byte(line, tag);
      kept = filter.keep(line, kept);
    }
    others |= std::uint64_t{(tags & kMisplaced) != 0} << index;
  }
  claim({offsets_.data(), kept});
  platform::for_each_bit(others, [&](unsigned index) { gather(objects[index]); });
}

void Tracer::gather(std::span<const Item> objects) {
  Word kinds = 0;
  for (const Item item : objects) kinds |= item;
  if ((kinds & kUnalignedItem) == 0) {
    Word* next = &words_[count_];
    for (const Item item : objects) next = make_room(copy_words(range_of(item), next));
    count_ = static_cast<std::size_t>(next - words_.data());
  } else if (has_avx2_ && lead_in() == 0 && tag_byte_of(heap.base) == tag_byte_of(heap.range().end - 1)) {
    claim_from_mixed_avx2(objects);
  } else {
    for (const Item item : objects) gather(item);
  }
}

void Tracer::scan_in_pieces(Range range, bool unaligned) { marker_.add_large({range, unaligned}); }

void Tracer::scan(Range range, bool unaligned) {
  unaligned &= marker_.purpose_ != Purpose::disown;
  // The processor's own prefetching starts anew in each page, and rests while the words are looked up.
  constexpr Bytes kPiece = 1_KiB, kAhead = 2 * kPiece;
  for (Address at = range.begin; at < range.end; at += kPiece) {
    const Range piece{at, std::min(range.end, at + kPiece + (unaligned ? sizeof(Word) - 1 : 0))};
    for (Address line = piece.begin; line < piece.end; line += 64) __builtin_prefetch((line + kAhead).as());
    Word* next = &words_[count_];
    next = make_room(unaligned ? copy_unaligned(piece, next) : copy_words(piece, next));
    count_ = static_cast<std::size_t>(next - words_.data());
  }
}

void Tracer::scan(Pages pages, Selection selection) {
  constexpr Bytes kSmall = 96;
  const BlockDescriptor descriptor = heap.descriptor(pages.block);
  const Slots slots = heap.slots_of(pages.block);
  if (pages.cards != kAllCards || descriptor.has(BlockDescriptor::kUnaligned) || slots.size > kSmall) {
    return for_each_stretch(pages, selection,
                            [&](Range stretch) { scan(stretch, descriptor.has(BlockDescriptor::kUnaligned)); });
  }
  // Stretches of small objects have lengths that no branch predictor could guess, so these go one by one.
  Word* next = &words_[count_];
  for (unsigned at = 0; at < slots.count; at += 64) {
    const Address first = slots[at].address;
    for (std::uint64_t rest = selection.find(slots.state + at, slots.count - at); rest != 0; rest &= rest - 1) {
      const Address object = first + static_cast<Bytes>(__builtin_ctzll(rest)) * slots.size;
      __builtin_prefetch((object + 2_KiB).as());
      next = copy_words(Range::sized(object, slots.size), next);
    }
    next = make_room(next);
  }
  count_ = static_cast<std::size_t>(next - words_.data());
}

bool Tracer::flush() {
  while (count_ != 0 || !attached_.empty()) {
    claim_gathered();
    while (!attached_.empty() && count_ < kBatchWords) mark(attached_.pop_back());
  }
  return (std::exchange(seen_, 0) & slot_state::kYoung) != 0;
}

template <Purpose Aim>
void Tracer::claim_offsets(std::span<const Bytes> all) {
  for (const Bytes offset : all)
    claim_unusual<Aim>(offset, heap.descriptor(static_cast<BlockIndex>(offset / kBlockBytes)));
}

/// The same, four offsets at a time, and with no branch on a state until 64 have been asked for.
template <Purpose Aim>
[[gnu::target("avx2,bmi")]] void Tracer::claim_offsets_avx2(std::span<Bytes> all) {
  using Look = Lookup<Aim>;
  static constexpr SlotState kNothing = slot_state::kFree;
  const Look lookup(marker_.trace_, marker_.concurrent_);
  std::fill_n(all.data() + all.size(), 3, 0);  // The heap starts with a gap.
  std::array<Word, 64> states, items;
  std::array<SlotState, 64> found{};
  Four flags_seen{};
  for (std::size_t first = 0; first < all.size(); first += found.size()) {
    const Bytes* offsets = all.data() + first;
    const auto count = static_cast<unsigned>(std::min(all.size() - first, found.size()));
    Four odd_flags{};
    std::uint64_t repeated = 0;
    Four previous{};
    for (std::size_t at = 0; at < count; at += 4) {
      const Four offset = load_four(offsets + at);
      const Four descriptor{lookup.descriptor_at(offsets[at]), lookup.descriptor_at(offsets[at + 1]),
                            lookup.descriptor_at(offsets[at + 2]), lookup.descriptor_at(offsets[at + 3])};
      const Four flags = descriptor >> Look::kFlagsShift;
      const auto usual = (flags & Look::kChecked) == BlockDescriptor::kSmall;
      odd_flags |= (usual | ((flags & Look::kIgnored) != 0)) ? Four{} : flags;
      if (Aim == Purpose::disown) flags_seen |= flags;
      const Four index = multiply_low(offset % kBlockBytes, descriptor) >> 32;
      const Four row = (offset / kBlockBytes + lookup.slot_table_bias) << (descriptor >> Look::kTierShift & 0xff);
      const Four state = usual ? row + index + lookup.state_table : Address::of(&kNothing).value();
      store_four(&states[at], state);
      // A container's three pointers lead to one block, and the branch on the later two would be hard to predict.
      repeated |= lanes(state == __builtin_shufflevector(previous, state, 3, 4, 5, 6)) << at;
      previous = state;
      const Four size = descriptor >> Look::kSlotSizeShift & 0xffff;
      Four item;
      make_item<Four>(item, (offset & -kBlockBytes) + lookup.base + multiply_low(index, size), size, flags);
      store_four(&items[at], item);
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
        lists_false || lanes(odd_flags != 0) != 0 ? slot_state::kIsVacant.find(found.data(), count) : 0;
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
  const auto filter = has_avx2_ ? platform::filter_words_avx2 : platform::filter_words;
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
  with_purpose(marker_.purpose_,
               [&]<Purpose Aim> { has_avx2_ ? claim_offsets_avx2<Aim>(offsets) : claim_offsets<Aim>(offsets); });
}

/// A batch of one or two would be all overhead, and on a list the branches are predictable.
void Tracer::follow_narrowly() {
  using Look = Lookup<Purpose::mark>;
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
  for (; steps < 256 && top != bottom && top < bottom + kNarrow && top[-1] >> kSizeShift <= kLongest; ++steps) {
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

template <Purpose Aim>
[[gnu::noinline]] void Tracer::claim_unusual(Bytes offset, BlockDescriptor descriptor) {
  const Lookup<Aim> lookup(marker_.trace_, marker_.concurrent_);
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
    if (runtime::is_untracked_stack(slot)) marker_.add_large({slot.range(), true});
  }
  if (!descriptor.has(BlockDescriptor::kScanned)) return;
  if (large) {
    marker_.add_large({slot.range(), descriptor.has(BlockDescriptor::kUnaligned)});
  } else {
    stack_.push_back(item_for(slot.address.value(), slot.size, descriptor.flags));
  }
}

bool Tracer::follow(const Limit& limit) {
  std::array<std::array<Item, kBatchObjects>, 2> batches;
  std::span<Item> ready;
  flush();
  for (unsigned round = 1; !ready.empty() || !stack_.empty(); ++round) {
    if (round % 16 == 0 && (marker_.stopped_.load(std::memory_order_relaxed) || limit.reached())) {
      stack_.append(ready);
      return false;
    }
    if (ready.empty() && stack_.size() < kNarrow && marker_.purpose_ == Purpose::mark) follow_narrowly();
    if (stack_.size() >= kNarrow) {
      recruit_if_worthwhile();
      if (marker_.idle_workers_.load(std::memory_order_relaxed) != 0) share();
    }

    std::span<Item> upcoming(batches[round % 2].data(), std::min(stack_.size(), kBatchObjects));
    Item* taken = stack_.end() - upcoming.size();
    stack_.set_end(taken);
    for (Item& item : upcoming) {
      item = *taken++;
      __builtin_prefetch(range_of(item).begin.as());
      __builtin_prefetch((range_of(item).begin + std::min<Bytes>(range_of(item).size() - 1, 64)).as());
    }
    if (ready.empty() && stack_.empty()) std::swap(ready, upcoming);  // There is nothing to do while they are fetched.
    gather(ready);
    scanned_ += ready.size();
    narrowness_ -= std::ssize(ready);
    claim_gathered();
    if (!attached_.empty()) flush();
    ready = upcoming;
  }
  return true;
}

void Tracer::recruit_if_worthwhile() {
  if (scanned_ < kRecruitAfter || this != marker_.tracers_[0] || marker_.alone_) return;
  scanned_ = 0;
  recruit();
}

/// Offers the older half of the stack, which is nearer the roots and so holds more work.
void Tracer::share() {
  if (has_stealable_.load(std::memory_order_relaxed)) return;
  constexpr std::size_t kMostShared = 4096;
  const std::size_t count = std::min(stack_.size() / 2, kMostShared);
  const Locked guard(steal_lock_);
  steal_queue_.append(stack_.span().first(count));
  std::copy(stack_.end() - count, stack_.end(), stack_.begin());
  stack_.set_end(stack_.end() - count);
  has_stealable_ = true;
}

bool Tracer::steal_from(Tracer& victim) {
  if (!victim.has_stealable_) return false;
  const Locked guard(victim.steal_lock_);
  stack_.append(victim.steal_queue_.span());
  victim.steal_queue_.clear();
  victim.has_stealable_ = false;
  return !stack_.empty();
}

Tracer& Marker::tracer(unsigned worker) {
  while (tracer_count_ <= worker) tracers_[tracer_count_++] = platform::own_new<Tracer>(*this);
  return *tracers_[worker];
}

void Marker::add_large(Piece object) {
  const Locked guard(large_lock_);
  large_.push_back(object);
  has_large_ = true;
}

bool Marker::scan_large(Tracer& tracer) {
  if (!has_large_) return false;
  Piece piece{};
  {
    const Locked guard(large_lock_);
    if (large_.empty()) return false;
    Range& rest = large_.back().range;
    piece = large_.back();
    rest.begin += kBlockBytes;
    piece.range.end = std::min(rest.end, rest.begin + sizeof(Word));
    if (rest.empty()) large_.pop_back();
    has_large_ = !large_.empty();
  }
  tracer.scanned_ += kRecruitAfter / 16;
  tracer.narrowness_ -= kRecruitAfter / 16;
  tracer.recruit_if_worthwhile();
  tracer.scan(piece.range, piece.unaligned);
  return true;
}

/// Called as a busy worker. True, still as one, if it has found more.
bool Marker::find_work(Tracer& thief, const Job& job) {
  if (thief.steal_from(thief) || scan_large(thief)) return true;
  --busy_;
  ++idle_workers_;
  bool found = false;
  // A helper that finds nothing for long leaves its processor to others, and is recruited again if the work widens.
  constexpr unsigned kMostSpins = 2048;
  const bool leader = &thief == tracers_[0];
  for (unsigned spins = 1; !found && busy_ != 0 && !stopped_ && (leader || spins < kMostSpins); ++spins) {
    for (Tracer* victim : std::span(tracers_.data(), job.workers)) {
      if (found || (!victim->has_stealable_ && !has_large_)) continue;
      ++busy_;
      found = thief.steal_from(*victim) || scan_large(thief);
      if (!found) --busy_;
    }
    // The helpers have long work that cannot be shared, or have lost their processors.
    spins < kMostSpins ? platform::spin_pause()
                       : platform::futex_wait(busy_, std::max(busy_.load(), 1U), std::chrono::microseconds(100));
  }
  --idle_workers_;
  return found;
}

void Marker::work(unsigned worker, const Job& job, std::size_t tasks, Task task) {
  Tracer& own = *tracers_[worker];
  if (worker != 0) ++busy_;
  if (worker == 0 && tasks >= kRecruitForTasks) recruit();
  const auto stop = [&] {
    own.flush();
    stopped_ = true;
  };
  for (std::size_t index = 0; (index = next_task_.fetch_add(1, std::memory_order_relaxed)) < tasks;) {
    task(own, index);
    // Following now and then keeps the stack short.
    const bool deep = job.follow && own.stack_.size() > 16 * Tracer::kBatchWords;
    if ((deep && !own.follow(job.limit)) || stopped_ || (index % 8 == 7 && job.limit.reached())) return stop();
  }
  own.flush();
  if (!job.follow) return;
  do {
    if (!own.follow(job.limit) || (has_large_ && job.limit.reached())) return stop();
  } while (find_work(own, job));
}

bool Marker::run(const Job& job, std::size_t tasks, Task task) {
  tracer(job.workers - 1);
  concurrent_ = job.concurrent;
  purpose_ = Purpose::mark;
  alone_ = false;
  lists_false_pointers_ = runtime::has_collected_types();
  next_task_ = 0;
  busy_ = 1;
  stopped_ = false;
  tracers_[0]->scanned_ = 0;
  run_together(job.workers, [&](unsigned worker) { work(worker, job, tasks, task); });
  // The next job may have fewer workers, so the leader keeps what is left.
  Tracer& leader = *tracers_[0];
  for (Tracer* other : std::span(tracers_.data(), job.workers)) {
    leader.steal_from(*other);
    if (other == &leader) continue;
    leader.stack_.append(other->stack_.span());
    other->stack_.clear();
  }
  return !stopped_;
}

bool Marker::run_alone(Purpose purpose, const Job& job, FunctionRef<void(Tracer&)> task) {
  Tracer& own = tracer(0);
  concurrent_ = job.concurrent;
  purpose_ = purpose;
  alone_ = true;
  stopped_.store(false, std::memory_order_relaxed);
  task(own);
  do {
    if (!own.follow(job.limit) || (has_large_ && job.limit.reached())) return false;
  } while (scan_large(own));
  return true;
}

bool Marker::take_found_malloc() {
  std::uint8_t flags = 0;
  for (Tracer* each : std::span(tracers_.data(), tracer_count_)) flags |= std::exchange(each->flags_seen_, 0);
  return (flags & BlockDescriptor::kExplicit) != 0;
}

bool Marker::was_narrow() const {
  std::ptrdiff_t total = 0;
  for (const Tracer* each : std::span(tracers_.data(), tracer_count_)) total += each->narrowness_;
  return total > 0;
}

void Marker::reset() {
  for (Tracer* each : std::span(tracers_.data(), tracer_count_)) {
    each->stack_.reset();
    each->narrowness_ = 0;
    each->count_ = 0;
  }
  large_.reset();
  has_large_ = false;
}

}  // namespace gleaner::collectors
