// The half of the tracer that gathers words from objects and roots, and that keeps the mark stack.
#include "collectors/phases/marker.hpp"
#include "collectors/phases/slot_lookup.hpp"
#include "platform/x86_64/word_filter_avx2.hpp"

namespace gleaner::collectors {
namespace {

using platform::Locked;

/// Copies the words of `range` to `next`, and gives the end of the copy.
[[gnu::always_inline]] inline Word* copy_words(Range range, Word* next) {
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

/// Copies the possible pointers at any byte offset of `range` to `next`, and gives the end of the copy.
[[gnu::always_inline]] inline Word* copy_unaligned(Range range, Word* next) {
  const Bytes lead = lead_in();
  for_each_unaligned_pointer(range, [&](Address, Address target) {
    *next++ = target.value();
    if (lead != 0) *next++ = target.value() + lead;
  });
  return next;
}

}  // namespace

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
GLEANER_WORD_VECTORS void Tracer::claim_from_mixed(std::span<const Item> objects) {
  constexpr unsigned kMisplaced = ~(0x01010101U << kTagByte);
  const platform::WordFilter filter(address_mask(marker_.purpose_), heap.range());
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
    kept = filter.keep_all(object, kept, tag, tags);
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
  } else if (has_vectors_ && lead_in() == 0 && tag_byte_of(heap.base) == tag_byte_of(heap.range().end - 1)) {
    claim_from_mixed(objects);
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

}  // namespace gleaner::collectors
