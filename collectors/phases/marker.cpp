#include "collectors/phases/marker.hpp"

#include "runtime/heap/types.hpp"

namespace gleaner::collectors {
namespace {

using platform::Locked;

/// A job with this many tasks wakes the other workers at once.
constexpr std::size_t kRecruitForTasks = 48;

/// The byte tests let through the part of each half of the heap that is in use, or within the blacklist's reach. One
/// test serves for both halves if they differ in one bit, which it ignores. Otherwise it lets everything through. A
/// pointer to a part that the heap grows into after a job has begun is written after that too, and so it is another
/// job's to find.
LineTest test_for(Purpose purpose) {
  constexpr unsigned kShift = 8 * (kTagByte - 1);
  const Bytes half = heap.size / 2;
  const auto used = [](runtime::Half each) { return heap.range(heap.used(each)).size(); };
  const Bytes reach =
      std::max(used(runtime::Half::scanned), used(runtime::Half::pointer_free)) + runtime::blacklist::kReach;
  const Word first = heap.base.value() >> kShift;
  const Word most = ((heap.base + reach).value() >> kShift) - first;
  const bool folds = std::has_single_bit(half) && most < half >> kShift;
  const std::uint8_t tag = tag_byte_of(heap.base);
  return {{address_mask(purpose), heap.base.value(), heap.size},
          {tag, 0xff, static_cast<std::uint8_t>(tag_byte_of(heap.range().end - 1) - tag)},
          {static_cast<std::uint8_t>(first), static_cast<std::uint8_t>(folds ? ~(half >> kShift) : 0),
           static_cast<std::uint8_t>(most)}};
}

}  // namespace

void Marker::begin(Purpose purpose, const Job& job, bool alone) {
  purpose_ = purpose;
  line_test_ = test_for(purpose);
  concurrent_ = job.concurrent;
  alone_ = alone;
  stopped_.store(false, std::memory_order_relaxed);  // Helpers join through the work gate, which orders this.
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
    rest.begin += runtime::kBlockBytes;
    piece.range.end = std::min(rest.end, rest.begin + sizeof(Word));
    if (rest.empty()) large_.pop_back();
    has_large_ = !large_.empty();
  }
  tracer.scanned_ += Tracer::kRecruitAfter / 16;
  tracer.narrowness_ -= Tracer::kRecruitAfter / 16;
  tracer.recruit_if_worthwhile();
  tracer.scan(piece.range, piece.unaligned);
  return true;
}

/// The caller counts as a busy worker. If this finds more work it gives true, and the caller still counts as one.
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
    const bool deep = job.follow && own.stack_.size() > 16 * Tracer::kBatchOffsets;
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
  begin(Purpose::mark, job, false);
  lists_false_pointers_ = runtime::has_collected_types();
  next_task_ = 0;
  busy_ = 1;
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
  begin(purpose, job, true);
  task(own);
  do {
    if (!own.follow(job.limit) || (has_large_ && job.limit.reached())) return false;
  } while (scan_large(own));
  return true;
}

void Marker::take_reported(platform::OwnVector<Address>& objects) {
  for (Tracer* each : std::span(tracers_.data(), tracer_count_)) {
    objects.append(each->reported_.span());
    each->reported_.clear();
  }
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
    each->forget_gathered();
  }
  large_.reset();
  has_large_ = false;
}

}  // namespace gleaner::collectors
