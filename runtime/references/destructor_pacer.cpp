#include "runtime/references/destructor_pacer.hpp"

namespace gleaner::runtime {
namespace {

constexpr Bytes kHarmlessBacklog = 512_KiB;
/// Even for very slow destructors. One that takes longer may be waiting for the program.
constexpr Duration kLongestWait = std::chrono::milliseconds(50);
/// Fewer destructors than this say little about their mean time.
constexpr std::uint64_t kFewestMeasured = 8;
constexpr unsigned kLargestStep = 1 << 14, kMostFutile = 32;
/// Objects that may be made, for so many that are destroyed.
constexpr std::uint64_t kMade = 3, kDestroyed = 5;

}  // namespace

unsigned DestructorPacer::step_for(Duration each) const {
  const auto objects = static_cast<std::uint64_t>(step_time_ / std::max(each, Duration(1))) * kMade / kDestroyed;
  return static_cast<unsigned>(
      std::clamp<std::uint64_t>(std::min(objects / (waiting_ + 1), allowance_ / 2), 1, kLargestStep));
}

std::uint64_t DestructorPacer::finishes_owed() const {
  return finished_ + (saturating_sub(made_, allowance_) * kDestroyed + kMade - 1) / kMade;
}

void DestructorPacer::begin_period(const Progress& progress, Bytes doomed, Duration step_time) {
  const std::uint64_t left_over = saturating_sub(queued_, progress.finished);
  const std::uint64_t pending = saturating_sub(progress.queued, progress.finished);
  const Bytes size_each = backlog_ / std::max<std::uint64_t>(saturating_sub(queued_, finished_), 1);
  backlog_ = size_each * left_over + doomed;
  harmless_ = pending * kHarmlessBacklog / std::max<Bytes>(backlog_, 1);
  if (left_over == 0 || progress.finished >= measured_from_.finished + kFewestMeasured) measured_from_ = progress;
  allowance_ = std::max(progress.queued - queued_, harmless_) / 4;
  made_ = 0;
  queued_ = progress.queued;
  finished_ = progress.finished;
  step_time_ = step_time;
  step_ = pending > harmless_ ? step_for(each_) : 0;
}

DestructorPacer::Wait DestructorPacer::charge(const Progress& progress, std::uint64_t count) {
  if (step_ == 0) return {};
  if (progress.finished + harmless_ >= queued_) {
    step_ = 0;
    return {};
  }
  made_ += count;
  if (finishes_owed() < progress.finished + step_) return {};
  if (to_skip_ != 0) {
    --to_skip_;
    made_ -= count;
    return {};
  }
  ++waiting_;
  const Duration longest = std::clamp(4 * each_, 2 * step_time_, std::max(kLongestWait, 2 * step_time_));
  // Slow destructors finish for one waiter after another.
  return {std::min(finishes_owed(), queued_ - harmless_), step_ == 1 ? longest * waiting_ : longest};
}

void DestructorPacer::end_wait(const Progress& before, const Progress& after, const Wait& wait) {
  waiting_ = std::max(waiting_, 1U) - 1;
  const std::uint64_t measured = saturating_sub(after.finished, measured_from_.finished);
  each_ = (after.now - measured_from_.now) / static_cast<Duration::rep>(measured + 1);
  if (step_ != 0) step_ = step_for(each_);
  futile_ = after.finished == before.finished ? std::min(futile_ + 1, kMostFutile) : 0;
  to_skip_ = (1U << futile_ / 2) - 1;
  // What a wait could not pay is forgiven, or the debt would make every later one run to its limit.
  made_ = saturating_sub(made_, saturating_sub(wait.finished, after.finished) * kMade / kDestroyed);
}

}  // namespace gleaner::runtime
