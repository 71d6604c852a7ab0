#include "collectors/policy/young_sizer.hpp"

#include <utility>

#include "collectors/policy/best_room.hpp"

namespace gleaner::collectors {

void YoungSizer::set_goals(const Goals& goals) {
  tenuring_age_ = goals.max_tenuring;
  // The young generation is eden and two survivor spaces.
  eden_ = goals.young_size != 0 ? scaled(goals.young_size, goals.survivor_ratio / (goals.survivor_ratio + 2.0))
                                : std::max(eden_, std::min(goals.min_heap, tuning::kEdenWorth) / 4);
}

void YoungSizer::start_over(const Goals& goals) {
  costs_ = {};
  eden_ = std::min(eden_, tuning::kFirstEden);
  set_goals(goals);
}

void YoungSizer::resize_eden(const Goals& goals, const YoungSample& sample, Bytes eden) {
  costs_.for_roots.note(sample.fixed);
  costs_.rescan.note(sample.rescan);
  costs_.ns_per_byte.note(in_ns(sample.pause - sample.fixed - sample.rescan) / in_bytes(eden));
  const double for_roots_ns = in_ns(costs_.for_roots);
  const double rescan_ns = in_ns(costs_.rescan);

  const Duration cost = sample.pause - sample.for_dead + tuning::cost_of_faults(sample.faults) / sample.threads;
  const Bytes usual_worth = scaled(tuning::kEdenWorth, discount_for_doomed(sample.doomed, sample.freed));
  // A rescan grows with the heap, and so does the memory that is worth spending to make it rarer.
  const Bytes worth =
      sample.rescan != Duration{} ? std::max(usual_worth, scaled(sample.live, tuning::kRescanWorthShare)) : usual_worth;
  const Bytes best = std::max(best_room(goals, cost, bytes_per_ns_, worth, sample.threads),
                              room_for_fixed_cost(costs_.for_roots, bytes_per_ns_));
  // Where the fixed part alone misses the goal, a tiny eden would only make such pauses frequent.
  const double variable_ns = std::max(in_ns(goals.max_pause) * tuning::kYoungPauseAim - for_roots_ns - rescan_ns,
                                      for_roots_ns + rescan_ns * tuning::kBeyondRescan);
  const Bytes fitting =
      from_bytes(variable_ns / std::clamp<double>(costs_.ns_per_byte, 1e-6, tuning::kMostYoungNsPerByte));
  // The model is linear, and the heap is not, so eden moves by steps. Each step costs a rescan, so they are longer
  // while that is most of the pause.
  const double for_eden_ns = std::max(costs_.ns_per_byte * in_bytes(eden), 1.0);
  const Bytes most = scaled(eden, std::clamp(rescan_ns / for_eden_ns, 2.0, tuning::kLongestEdenStep));
  eden_ = std::max(std::clamp((std::min(best, fitting) + eden) / 2, eden / 2, most), tuning::kSmallestEden);
}

void YoungSizer::choose_tenuring_age(const Goals& goals, const YoungSample& sample, Bytes eden) {
  // As in HotSpot, the ages that stay young should fill half of the survivor space at most.
  const Bytes wanted = eden / std::max(goals.survivor_ratio, 1U) / 2;
  unsigned age = 0;
  for (Bytes total = 0; age < goals.max_tenuring && (total += sample.by_age[age]) <= wanted;) ++age;
  tenuring_age_ = std::min(goals.max_tenuring, age + 2);
  // If nearly all that survived once has survived again, more ageing would only trace it more often.
  const Bytes once = std::exchange(last_first_age_, sample.by_age[0]);
  if (goals.adaptive && once >= 64_KiB && sample.by_age[1] >= once - once / 8)
    tenuring_age_ = std::min(tenuring_age_, 2U);
}

void YoungSizer::learn(const Goals& goals, const YoungSample& sample, Bytes eden) {
  const double rate = measure_rate(eden, sample.running, sample.threads);
  bytes_per_ns_ = bytes_per_ns_ == 0 ? rate : (bytes_per_ns_ + rate) / 2;
  choose_tenuring_age(goals, sample, eden);
  if (goals.adaptive && (goals.young_size == 0 || goals.throughput)) resize_eden(goals, sample, eden);
}

}  // namespace gleaner::collectors
