// The half of the tracer that gathers words from objects and roots, and that keeps the mark stack.
#include "collectors/phases/marker.hpp"

namespace gleaner::collectors {
namespace {

using platform::Locked;

/// The processor's own prefetching starts anew in each page, and rests while pointers are looked up.
constexpr Bytes kPrefetchAhead = 4_KiB;

/// `words` is aligned and not empty, and there is room for its lines.
void append(Lines& lines, Range words) {
  constexpr Word kWanted = Word{0xff} << Lines::kWantedShift;
  const std::size_t first = lines.count;
  std::size_t end = first;
  for (Address line = words.begin.down(kLineBytes); line < words.end; line += kLineBytes, ++end)
    lines.pieces[end] = line.value() | kWanted;
  lines.prefetch_ahead = kPrefetchAhead;
  lines.pieces[first] &= kWanted << words.begin.value() % kLineBytes / sizeof(Word) | ~kWanted;
  lines.pieces[end - 1] &= ~Word{0} >> -words.end.value() % kLineBytes / sizeof(Word);
  lines.count = end;
}

}  // namespace

void Tracer::gather_unaligned(Address target) {
  mark(target);
  if (lead_in() != 0) mark(target + lead_in());
}

void Tracer::gather_suspect(const Suspect& suspect, Range bounds) {
  platform::for_each_bit(suspect.tags, [&](unsigned index) {
    const Range word = Range::sized(suspect.line + index - kTagByte, sizeof(Word));
    Range source = bounds;
    if (bounds.empty()) {
      const Slot slot = heap.find(suspect.line + index);
      if (slot && heap.descriptor(slot.block).has(BlockDescriptor::kUnaligned)) source = slot.range();
    }
    if (word.within(source) != word) return;
    if (const Address target = unaligned_pointer_at(word.begin)) gather_unaligned(target);
  });
}

void Tracer::gather(Lines& lines, Range bounds) {
  if (lines.count == 0) return void(lines.unaligned = false);
  lines.unaligned &= marker_.purpose_ != Purpose::disown;
  // Long stretches of unaligned memory may be noise, so their tagged words are left to tagged_word_counts().
  LineTest test = marker_.line_test_;
  if (lines.unaligned && !bounds.empty()) test.word.mask = ~Word{0};
  Bytes* const first = &offsets_[count_];
  TracerLoops::Filtered filtered = loops_.filter(lines, test, first, suspects_.data());
  if (under_valgrind_) [[unlikely]] {
    // These come from uninitialised memory without a branch, so Memcheck would distrust all that follows from them.
    platform::valgrind::declare_defined(&filtered, sizeof filtered);
    platform::valgrind::declare_defined(suspects_.data(), sizeof suspects_);
  }
  if (const Bytes lead = lead_in(); lead != 0 && lines.unaligned) {
    for (const Bytes offset : std::span(first, filtered.offsets_end))
      *filtered.offsets_end++ = std::min(offset + lead, heap.size - 1);
  }
  lines.count = lines.prefetch_ahead = 0;
  lines.unaligned = false;
  count_ = static_cast<std::size_t>(filtered.offsets_end - offsets_.data());
  if (count_ >= kBatchOffsets) claim_gathered();
  for (const Suspect& suspect : std::span(suspects_.data(), filtered.suspects_end)) gather_suspect(suspect, bounds);
}

void Tracer::gather(Batch& batch) {
  const std::span<const Item> uncut(batch.uncut.data(), std::exchange(batch.uncut_count, 0));
  if (!batch.is_tiny) {
    gather(batch.lines);
    for (const Item object : uncut) scan(range_of(object), (object & kUnalignedItem) != 0);
    return;
  }
  static_assert(kTiny == 2 * detail::smallest_slot);
  const Address start = Address::of(packed_.data());
  Address end = start;
  for (const Item object : uncut) {
    const Range from = range_of(object);
    for (const Bytes at : {Bytes{0}, from.size() - kTiny / 2})
      std::memcpy((end + at).as(), (from.begin + at).as(), kTiny / 2);
    end += from.size();
  }
  scan({start, end}, false);
}

void Tracer::forget_gathered() { count_ = queued_.count = 0; }

void Tracer::scan_in_pieces(Range range, bool unaligned) { marker_.add_large({range, unaligned}); }

void Tracer::scan(Range range, bool unaligned) {
  constexpr Bytes kPiece = 4_KiB;
  if (range.size() < sizeof(Word)) return;
  const Range words{range.begin.up(sizeof(Word)), range.end.down(sizeof(Word))};
  unaligned = (unaligned || words.begin != range.begin) && marker_.purpose_ != Purpose::disown;
  for (Address at = words.begin; at < words.end; at += kPiece) {
    append(streamed_, Range::sized(at, kPiece).within(words));
    streamed_.unaligned = unaligned;
    gather(streamed_, range);
  }
  if (!unaligned || words == range) return;
  // These have the pointers whose tag bytes lie outside the whole words.
  for (const Address edge : {words.begin, words.end}) {
    for_each_unaligned_pointer(Range{edge - sizeof(Word), edge + sizeof(Word)}.within(range),
                               [&](Address, Address target) { gather_unaligned(target); });
  }
}

void Tracer::queue(Range stretch, bool unaligned) {
  constexpr Bytes kLongest = 1_KiB;
  constexpr std::size_t kEnoughLines = 64;
  if (stretch.size() > kLongest) return scan(stretch, unaligned);
  if (queued_.unaligned != unaligned) gather(queued_);
  append(queued_, stretch);
  queued_.unaligned = unaligned;
  if (queued_.count >= kEnoughLines) gather(queued_);
}

void Tracer::scan(const Slots& slots, unsigned first, std::uint64_t selected) {
  constexpr Bytes kSmall = 256;
  constexpr int kLongRun = 6;
  const BlockDescriptor descriptor = heap.descriptor(slots.block);
  if (slots.size > kSmall || std::popcount(selected & ~(selected << 1)) * kLongRun <= std::popcount(selected)) {
    return platform::for_each_bit_run(selected, [&](unsigned index, unsigned count) {
      queue(Range::sized(slots[first + index].address, count * slots.size),
            descriptor.has(BlockDescriptor::kUnaligned));
    });
  }
  // Short runs have lengths that no branch predictor could guess, so these objects go one by one.
  std::array<Item, 64 + kLoopSlack> objects;
  std::size_t count = 0;
  const Item start = item_for(slots[first].address.value(), slots.size, descriptor.flags | BlockDescriptor::kScanned);
  platform::for_each_bit(selected, [&](unsigned index) { objects[count++] = start + index * slots.size; });
  // The lines that are waiting were prefetched a step ago.
  gather(queued_);
  loops_.cut({objects.data(), count}, queued_);
}

void Tracer::scan(Pages pages, Selection selection) {
  const BlockDescriptor descriptor = heap.descriptor(pages.block);
  const bool unaligned = descriptor.has(BlockDescriptor::kUnaligned);
  if (!descriptor.has(BlockDescriptor::kSmall))
    return for_each_stretch(pages, selection, [&](Range stretch) { scan(stretch, unaligned); });
  if (pages.cards != kAllCards)
    return for_each_stretch(pages, selection, [&](Range stretch) { queue(stretch, unaligned); });
  const Slots slots = heap.slots_of(pages.block);
  // The slots from `dense` on are all selected so far, and make one stretch.
  unsigned dense = 0;
  const auto queue_up_to = [&](unsigned end) {
    if (dense < end) queue({slots[dense].address, slots[end].address}, unaligned);
  };
  for (unsigned at = 0; at < slots.count; at += 64) {
    const std::uint64_t selected = selection.find(slots.state + at, slots.count - at);
    if (selected == ~std::uint64_t{0} >> saturating_sub(at + 64, slots.count)) continue;
    queue_up_to(at);
    scan(slots, at, selected);
    dense = at + 64;
  }
  queue_up_to(slots.count);
}

bool Tracer::flush() {
  gather(queued_);
  while (count_ != 0 || !attached_.empty()) {
    claim_gathered();
    while (!attached_.empty()) mark(attached_.pop_back());
  }
  return (std::exchange(seen_, 0) & slot_state::kYoung) != 0;
}

void Tracer::fill(Batch& batch) {
  stack_.reserve(stack_.size() + kLoopSlack);
  const std::span<Item> objects = stack_.span().last(std::min(stack_.size(), kBatchObjects));
  stack_.set_end(objects.data());
  // A size counts as one less, so that the union is small only if each is at most kTiny, and aligned.
  Word sizes = 0;
  for (const Item object : objects) sizes |= (object >> kItemSizeShift) - 1;
  batch.is_tiny = sizes < kTiny;
  if (batch.is_tiny) {
    Item* next = batch.uncut.data();
    for (const Item object : objects) {
      *next++ = object;
      __builtin_prefetch(range_of(object).begin.as());
      __builtin_prefetch((range_of(object).end - 1).as());
    }
    batch.uncut_count = objects.size();
  } else {
    // lead_in() holds for unaligned objects alone, so the others must not share their lines' flag.
    const auto is_unaligned = [](Item object) { return (object & kUnalignedItem) != 0; };
    std::size_t count = objects.size();
    if (lead_in() != 0 && std::ranges::any_of(objects, is_unaligned)) {
      for (const Item object : std::span(std::partition(objects.begin(), objects.end(), is_unaligned), objects.end()))
        batch.uncut[batch.uncut_count++] = object;
      count -= batch.uncut_count;
    }
    platform::for_each_bit(loops_.cut(objects.first(count), batch.lines), [&](unsigned index) {
      batch.uncut[batch.uncut_count++] = objects[index];
      for (Bytes at = 0; at < Lines::kMostPerObject * kLineBytes; at += kLineBytes)
        __builtin_prefetch((range_of(objects[index]).begin + at).as());
    });
  }
  scanned_ += objects.size();
  narrowness_ -= std::ssize(objects);
}

bool Tracer::follow(const Limit& limit) {
  Batch* ready = batches_.data();
  Batch* upcoming = ready + 1;
  flush();
  for (unsigned round = 1; !ready->empty() || !stack_.empty(); ++round) {
    if (round % 16 == 0 && (marker_.stopped_.load(std::memory_order_relaxed) || limit.reached())) {
      gather(*ready);
      flush();
      return false;
    }
    if (ready->empty() && stack_.size() < kNarrow && marker_.purpose_ == Purpose::mark) follow_narrowly();
    if (stack_.size() >= kNarrow) {
      recruit_if_worthwhile();
      if (marker_.idle_workers_.load(std::memory_order_relaxed) != 0) share();
    }

    if (!stack_.empty()) fill(*upcoming);
    if (ready->empty() && stack_.empty()) std::swap(ready, upcoming);  // There is nothing to do while they are fetched.
    gather(*ready);
    claim_gathered();
    if (!attached_.empty()) flush();
    std::swap(ready, upcoming);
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
