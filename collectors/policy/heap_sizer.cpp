#include "collectors/policy/heap_sizer.hpp"

#include <utility>

#include "collectors/policy/best_room.hpp"

namespace gleaner::collectors {

void HeapSizer::learn(const WholeSample& sample, Duration cost) {
  const Bytes grown = saturating_sub(sample.before + sample.growth, live_);
  const Duration running = sample.running - sample.pause - sample.waited / sample.threads;
  // A rise is followed at once, since too little room costs more than too much.
  const double growth_per_ns = measure_rate(grown, running, sample.threads);
  growth_per_ns_ = std::max(growth_per_ns, (growth_per_ns + growth_per_ns_) / 2);
  threads_ = sample.threads;

  const Bytes lasting_before = lasting_;
  // A cycle's first trace may miss what the program moves meanwhile, and its last keeps much that is merely new.
  lasting_ = sample.mode == Mode::pause
                 ? sample.live
                 : std::clamp(sample.first_marked, saturating_sub(sample.live, sample.allocated), sample.live);
  // A cycle that follows a queue marks all that is added to it meanwhile, and more room would only add more.
  if (sample.narrow) lasting_ = std::min(lasting_, std::max(saturating_sub(sample.live, sample.growth), lasting_ / 4));
  is_growing_ = lasting_ > most_live_ + std::max(scaled(most_live_, tuning::kBuildingShare), tuning::kLeastMeasured);
  is_building_ = is_growing_ && sample.freed + sample.doomed < scaled(grown, tuning::kBuildingShare);
  most_live_ = std::max(most_live_, lasting_);
  live_ = sample.live;
  doomed_ = sample.doomed;
  discount_ = discount_for_doomed(sample.doomed, sample.freed);
  root_bytes_ = sample.root_bytes;

  // A cycle only estimates what a pause would take, and errs low where workers share their memory's bandwidth.
  const double least = sample.mode == Mode::pause ? 0 : marking_ns_per_byte_ * tuning::kMarkingMemory;
  const Bytes marked = std::max(lasting_, sample.first_marked);
  if (marked >= tuning::kLeastMeasured)
    marking_ns_per_byte_.note(std::max(in_ns(sample.marking) / in_bytes(marked), least));
  cost_ = cost;
  note_fixed(sample.fixed);
  fixed_.note(sample.fixed);
  const Bytes garbage = std::max(sample.freed, sample.doomed);
  if (sample.traces_dead) dead_ns_per_byte_.guess(tuning::kFirstDeadNsPerByte);
  if (garbage >= tuning::kLeastMeasured) dead_ns_per_byte_.note(in_ns(sample.for_dead) / in_bytes(garbage));
  fruitless_ = sample.freed + sample.doomed < 1_MiB ? fruitless_ + 1 : 0;
  unchanged_ = lasting_ > lasting_before - lasting_before / 16 && !is_growing_ ? unchanged_ + 1 : 0;
}

void HeapSizer::guess_cost_of_dead(const YoungSample& sample) {
  if (sample.freed >= tuning::kLeastMeasured) dead_ns_per_byte_.guess(in_ns(sample.for_dead) / in_bytes(sample.freed));
}

Bytes HeapSizer::most_room(const Goals& goals) const {
  // The search for leaks gains a program nothing while it has none, so that gets rarer, down to a quarter.
  if (goals.leaks_only)
    return std::max({lasting_ / 2, root_bytes_ / 2, tuning::kLeastLeakRoom}) << std::min(fruitless_, 2U);
  if (goals.throughput) return std::max(2 * lasting_, tuning::kLeastOvershoot);
  const Bytes share = scaled(std::max(lasting_, root_bytes_), tuning::kMostRoomShare * goals.headroom);
  return std::max({share, goals.adaptive && !goals.lean ? tuning::kSmallHeapRoom : 0, tuning::kLeastRoom,
                   room_for_fixed_cost(fixed(), growth_per_ns_)});
}

Bytes HeapSizer::lean_room(const Goals& goals, double bytes_per_ns) const {
  const Bytes usual = std::max(scaled(lasting_ + root_bytes_ / 2, tuning::kMostRoomShare),
                               tuning::kLeanRoom * std::max(threads_, 2U) / 2);
  return std::max(scaled(usual, goals.headroom),
                  from_bytes(in_ns(calm_fixed_) * std::max(bytes_per_ns, growth_per_ns_) / tuning::kLeanFixedShare));
}

// One stretched pause would set the peak for good, so this falls at once and rises by steps.
void HeapSizer::note_fixed(Duration fixed) {
  calm_fixed_ = std::min(fixed, std::max<Duration>(calm_fixed_ + calm_fixed_ / 4, tuning::kUsualFixedCost));
}

Bytes HeapSizer::room_at(const Goals& goals, double bytes_per_ns) const {
  if (goals.leaks_only || !goals.adaptive) return most_room(goals);
  const Bytes worth = std::max(scaled(tuning::kMemoryWorth, discount_), 2 * lasting_);
  const Bytes best = best_room(goals, cost(), bytes_per_ns, worth, threads_);
  const Bytes least = std::max(
      {scaled(lasting_, tuning::kLeastRoomShare), tuning::kLeastRoom, room_for_fixed_cost(fixed(), bytes_per_ns)});
  return std::min(std::max(best, least), most_room(goals));
}

Duration HeapSizer::predict_pause(Bytes growth) const {
  const Bytes live = lasting_ + (is_growing_ ? growth : 0);
  return fixed() + from_ns(marking_ns_per_byte_ * in_bytes(live)) + predict_for_dead(growth);
}

Duration HeapSizer::predict_for_dead(Bytes growth) const {
  return from_ns(dead_ns_per_byte_ * in_bytes(floating() + growth));
}

Bytes HeapSizer::growth_within(Duration pause) const {
  const double ns_per_byte = dead_ns_per_byte_ + (is_growing_ ? marking_ns_per_byte_ : 0);
  return from_bytes(in_ns(pause - predict_pause(0)) / std::max(ns_per_byte, 1e-6));
}

}  // namespace gleaner::collectors
