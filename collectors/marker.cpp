#include "collectors/marker.hpp"

#include "runtime/references.hpp"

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

Word item_for(Address object, Shape shape) {
  return object.value() | Word{shape.slot_size} << kSizeShift | (shape.has(Shape::kUnaligned) ? kUnalignedItem : 0);
}

}  // namespace

[[gnu::always_inline]] inline void Tracer::scan_piece(Range range, bool unaligned) {
  const Word base = heap.base.value();
  const Bytes size = heap.size;
  Bytes* next = candidates_.data() + count_;
  const auto gather = [&](Word address) {
    *next = address - base;
    next += address - base < size ? 1 : 0;
  };
  if (unaligned) {
    const Bytes lead = lead_in();
    for_each_unaligned_pointer(range, [&](Address, Address target) {
      gather(target.value());
      if (lead != 0) gather(target.value() + lead);
    });
  } else {
    for (Address where = range.begin; where < range.end; where += sizeof(Word)) gather(where.load() & kAddressMask);
  }
  count_ = static_cast<std::size_t>(next - candidates_.data());
  if (count_ >= kBatchWords) claim_gathered();
}

void Tracer::scan(Range range, bool unaligned) {
  for (Address at = range.begin; at < range.end; at += kLongestPiece) {
    scan_piece({at, std::min(range.end, at + kLongestPiece + (unaligned ? sizeof(Word) - 1 : 0))}, unaligned);
  }
}

bool Tracer::flush() {
  while (count_ != 0 || !attached_.empty()) {
    claim_gathered();
    while (!attached_.empty() && count_ < kBatchWords) mark(attached_.pop_back());
  }
  return (std::exchange(seen_, 0) & life::kYoung) != 0;
}

[[gnu::noinline]] void Tracer::claim_gathered() {
  const std::size_t count = std::exchange(count_, 0);
  stack_.reserve(stack_.size() + count + 1);
  const Life bit = bit_of(marker_.trace_);
  const Address base = heap.base;
  const std::atomic<Shape>* shapes = heap.shapes;
  Life* lives = heap.lives;
  const std::uint8_t unusual = Shape::kSmall | Shape::kAttached | (marker_.concurrent_ ? Shape::kExplicit : 0);
  Item* top = stack_.end();
  Life seen = 0;
  Life scratch = 0;
  for (const Bytes offset : std::span(candidates_.data(), count)) {
    const Bytes block = offset / kBlockBytes;
    const Shape shape = shapes[block].load(std::memory_order_relaxed);
    if ((shape.flags & unusual) != Shape::kSmall) [[unlikely]] {
      stack_.set_end(top);
      claim_unusual(offset, shape);
      top = stack_.end();
      continue;
    }
    const unsigned index = shape.slot_at(offset);
    Life* state = lives + block * runtime::kMostSlots + Bytes{shape.colour} * Shape::kColourUnit + index;
    const Life before = life::load(state);
    seen |= before;
    // Only a claim writes to the table, or workers would fight over its lines.
    Life* written = platform::select((before & bit) != 0, state, &scratch);
    life::store(*written, before & static_cast<Life>(~bit));
    *top = item_for(base + block * kBlockBytes + Bytes{index} * shape.slot_size, shape);
    top += (before & bit) != 0 ? shape.flags & Shape::kScanned : 0;
  }
  stack_.set_end(top);
  seen_ |= seen;
}

[[gnu::noinline]] void Tracer::claim_unusual(Bytes offset, Shape shape) {
  const bool large = shape.has(Shape::kLarge);
  if (!large && !shape.has(Shape::kSmall)) return;
  const auto block = static_cast<BlockIndex>(offset / kBlockBytes - (large ? shape.reciprocal : 0));
  const unsigned index = large ? 0 : shape.slot_at(offset);
  Life* state = heap.lives_of(block, shape) + index;
  seen_ |= life::load(state);
  if (!life::change_if(*state, bit_of(marker_.trace_), bit_of(marker_.trace_), 0, marker_.concurrent_)) return;

  const Slot slot{heap.start_of(block) + Bytes{index} * shape.slot_size,
                  large ? heap.blocks[block].large_size.load(std::memory_order_relaxed) : shape.slot_size, state, block,
                  index};
  if ((large ? heap.shape(block) : shape).has(Shape::kAttached)) {
    runtime::for_each_attached(slot, [&](Address value) { attached_.push_back(value); });
  }
  if (!shape.has(Shape::kScanned)) return;
  if (large) {
    marker_.add_large({slot.range(), shape.has(Shape::kUnaligned)});
  } else {
    stack_.push_back(item_for(slot.address, shape));
  }
}

bool Tracer::follow(const Limit& limit) {
  std::array<std::array<Item, kBatchObjects>, 2> batches;
  std::span<Item> ready;
  flush();
  for (unsigned round = 0; !ready.empty() || !stack_.empty(); ++round) {
    if (round % 64 == 63 || ready.size() == kBatchObjects) {
      if (round % 16 == 15 && (marker_.stopped_.load(std::memory_order_relaxed) || limit.reached())) {
        stack_.append(ready);
        return false;
      }
      if (scanned_ >= kRecruitAfter && this == marker_.tracers_[0] && stack_.size() >= 2) recruit();
    }
    if (stack_.size() >= 2 && marker_.hungry_.load(std::memory_order_relaxed) != 0) share();

    std::span<Item> upcoming(batches[round % 2].data(), std::min(stack_.size(), kBatchObjects));
    Item* taken = stack_.end() - upcoming.size();
    stack_.set_end(taken);
    for (Item& item : upcoming) {
      item = *taken++;
      __builtin_prefetch(Address(item & kAddressMask).as());
    }
    if (ready.empty() && stack_.empty()) std::swap(ready, upcoming);  // Nothing to do while they are fetched.
    for (const Item item : ready) {
      scan_piece(Range::sized(Address(item & kAddressMask), (item & ~kUnalignedItem) >> kSizeShift),
                 (item & kUnalignedItem) != 0);
    }
    scanned_ += ready.size();
    claim_gathered();
    if (!attached_.empty()) flush();
    ready = upcoming;
  }
  return true;
}

/// Offers the older half of the stack, which is nearer the roots and so holds more work.
void Tracer::share() {
  if (has_loot_.load(std::memory_order_relaxed)) return;
  constexpr std::size_t kMostShared = 4096;
  const std::size_t count = std::min(stack_.size() / 2, kMostShared);
  const Locked guard(loot_lock_);
  loot_.append(stack_.span().first(count));
  std::copy(stack_.end() - count, stack_.end(), stack_.begin());
  stack_.set_end(stack_.end() - count);
  has_loot_ = true;
}

bool Tracer::steal_from(Tracer& victim) {
  if (!victim.has_loot_) return false;
  const Locked guard(victim.loot_lock_);
  stack_.append(victim.loot_.span());
  victim.loot_.clear();
  victim.has_loot_ = false;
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
  if (tracer.scanned_ >= kRecruitAfter && &tracer == tracers_[0]) recruit();
  tracer.scan(piece.range, piece.unaligned);
  return true;
}

/// Called as a busy worker. True, still as one, if it has found more.
bool Marker::find_work(Tracer& thief, const Job& job) {
  if (thief.steal_from(thief) || scan_large(thief)) return true;
  --busy_;
  ++hungry_;
  bool found = false;
  for (unsigned spins = 1; !found && busy_ != 0 && !stopped_; ++spins) {
    for (Tracer* victim : std::span(tracers_.data(), job.workers)) {
      if (found || (!victim->has_loot_ && !has_large_)) continue;
      ++busy_;
      found = thief.steal_from(*victim) || scan_large(thief);
      if (!found) --busy_;
    }
    spins % 256 != 0 ? platform::spin_pause() : platform::yield_processor();
  }
  --hungry_;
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

void Marker::reset() {
  for (Tracer* each : std::span(tracers_.data(), tracer_count_)) each->stack_.reset();
  large_.reset();
  has_large_ = false;
}

}  // namespace gleaner::collectors
