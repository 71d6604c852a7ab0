#include "collectors/policy/policy.hpp"

#include <utility>

namespace gleaner::collectors {

Policy::Policy(const Goals& goals) : goals_(goals) {
  young_.set_goals(goals);
  if (goals.leaks_only) give_up_generations();
}

void Policy::set_goals(const Goals& goals) {
  const Goals old = std::exchange(goals_, goals);
  if (old.min_heap != goals.min_heap || old.young_size != goals.young_size ||
      old.survivor_ratio != goals.survivor_ratio || old.max_tenuring != goals.max_tenuring)
    young_.set_goals(goals);
}

/// Sizes that the options ask for come first.
bool Policy::is_lean() const { return goals_.lean && goals_.adaptive && goals_.young_size == 0 && !goals_.throughput; }

Bytes Policy::lean_room() const {
  return std::max(heap_.lean_room(goals_, young_.bytes_per_ns()), saturating_sub(goals_.min_heap, heap_.kept()));
}

Bytes Policy::eden() const {
  Bytes most = saturating_sub(goals_.max_heap, heap_.kept()) / 2;
  if (is_lean()) most = std::min(most, scaled(lean_room(), tuning::kLeanEdenShare));
  // With rescans, eden takes the place of the room that a snapshot's floating garbage has left.
  if (const Bytes room = heap_.most_room(goals_); rescans())
    most = std::min(most, std::max(saturating_sub(room, heap_.floating()), room / 3));
  return std::min(young_.eden(), std::max(most, tuning::kSmallestEden));
}

/// Whoever sizes the young generation wants one.
bool Policy::generations_are_optional() const {
  return goals_.adaptive && goals_.young_size == 0 && !goals_.needs_generations;
}

void Policy::weigh_generations(const YoungSample& sample) {
  // The two ways are compared in equal memory, so the whole heap would have eden's room at least.
  const double room = in_bytes(std::max(heap_.room_at(goals_, young_.bytes_per_ns()), eden()));
  const double cache_gain = tuning::kCacheGainNsPerByte * (1 - in_bytes(eden()) / room);
  // Everything survives while a heap is being built, which says nothing of what comes next. Its writes do.
  const Duration tracing = heap_.is_building() ? Duration{} : sample.pause - sample.for_dead;
  const Bytes freed = heap_.is_building() ? eden() : sample.freed;
  const Duration faults = sample.disturbed ? Duration{} : tuning::cost_of_faults(sample.faults) / sample.threads;
  generations_.weigh(from_ns((in_ns(heap_.cost()) / room + cache_gain) * in_bytes(freed)), tracing + faults,
                     from_ns(in_ns(std::max(heap_.cost(), goals_.max_pause)) * tuning::kBearableLoss));
}

void Policy::after_young(const YoungSample& sample) {
  const Bytes size = eden();
  if (generations_are_optional() && young_.bytes_per_ns() != 0) weigh_generations(sample);
  young_.learn(goals_, sample, size);
  heap_.note_fixed(sample.fixed);
  heap_.guess_cost_of_dead(sample);
  rescan_ns_per_byte_.note(in_ns(sample.rescan) / in_bytes(sample.live + 1));
  rescan_discount_ = 1;
  // Rescans are too dear to go on with while most of eden survives, as it does in a heap that is being built.
  if (!generational() || (sample.rescan != Duration{} && sample.by_age[0] > size / 2)) give_up_generations();
}

void Policy::give_up_generations(std::size_t faults) {
  generations_.give_up(tuning::cost_of_faults(faults));
  heap_.expect_growth(young_.bytes_per_ns());
  young_.start_over(goals_);
}

bool Policy::try_generations() {
  // While a lean heap's least size leaves it much room, whole collections are too rare for young ones to save anything.
  const bool has_ample_room = is_lean() && generations_are_optional() &&
                              goals_.min_heap > heap_.kept() + 4 * heap_.lean_room(goals_, young_.bytes_per_ns());
  if (!goals_.leaks_only && !has_ample_room) generations_.reconsider(!generations_are_optional());
  return generational();
}

void Policy::lack_tracking() {
  const double rescan_ns = rescan_ns_per_byte_ * rescan_discount_ * in_bytes(heap_.kept());
  const double fork_ns =
      std::max({tuning::kForkNsPerByte * in_bytes(heap_.kept()), in_ns(fork_), in_ns(goals_.max_pause)});
  const bool is_too_long =
      goals_.takes_snapshots && rescan_ns > std::max(fork_ns * tuning::kWorthOfShortStalls, in_ns(snapshot_stall()));
  const bool saves_little = heap_.predict_pause(0) <= goals_.max_pause || 2 * rescan_ns > in_ns(heap_.marking());
  // An embedder's programs turn tracking off to get whole-heap pauses.
  if (is_too_long || saves_little || goals_.lean || !generations_are_optional()) give_up_generations();
}

void Policy::after_whole(const WholeSample& sample) {
  // A rescan that was a little too long may have met a busy machine, so it gets another trial in the end.
  rescan_discount_ = std::max(rescan_discount_ - tuning::kTrialShare, 0.5);
  pacer_.learn(sample);
  const Duration beside = from_ns(in_ns(std::max(sample.length - sample.pause, Duration{})) *
                                  std::max(sample.crowding, tuning::kInterference));
  const Duration held_up = (sample.waited + tuning::cost_of_faults(sample.faults)) / sample.threads;
  const Duration cost =
      sample.mode == Mode::pause ? sample.fixed + sample.marking + sample.for_dead : sample.pause + held_up + beside;
  heap_.learn(sample, std::max(cost - sample.for_dead, Duration{}));
  const Duration in_one_pause = sample.mode == Mode::pause ? cost : sample.fixed + heap_.marking() + sample.for_dead;
  modes_.learn(sample.mode, cost, in_one_pause);
  if (sample.mode != Mode::pause) {
    last_cycle_ = sample.mode;
    const bool is_snapshot = sample.mode == Mode::snapshot;
    fork_.note(is_snapshot ? sample.pause - sample.fixed : Duration{});
    const double slowdown = in_ns(held_up) / std::max(in_ns(sample.length - sample.pause), 1.0);
    slowdown_after_fork_.note(is_snapshot ? std::min(slowdown, 1.0) : 0);
  }
  generations_.note_whole_heap(cost);
}

Mode Policy::tracked_mode() const {
  // Young collections keep the pages protected anyway, and their next trial will need them so.
  const bool is_late =
      !generations_.is_on_or_due() && modes_.cost(Mode::late_protection) < modes_.cost(Mode::incremental_update);
  return is_late ? Mode::late_protection : Mode::incremental_update;
}

/// What a cycle is expected to cost, in units of one pause.
double Policy::cycle_cost() const {
  return std::max(modes_.cost(last_cycle_), pacer_.is_crowded() ? tuning::kLeastCrowdedCost : 0.0);
}

/// What a snapshot takes from one frame of the program, beside the roots. After the fork, each page faults when it is
/// first written, and that may well take more than the fork did.
Duration Policy::snapshot_stall() const {
  return from_ns(in_ns(fork_) + slowdown_after_fork_ * in_ns(goals_.max_pause) * tuning::kGoalsPerFrame);
}

Duration Policy::longest_full_pause() const {
  // A program that only leaks is collected seldom, and is spared write tracking while its pauses are short.
  if (goals_.leaks_only) return 2 * goals_.max_pause;
  // A cycle has two pauses of its own, so it cannot beat a very short one, nor one whose work is mostly for the roots.
  const double share = cycle_cost() < tuning::kWorthOfShortStalls ? 0.25 : 1;
  return std::max<Duration>({from_ns(in_ns(goals_.max_pause) * share), heap_.fixed() * 3 / 2, snapshot_stall()});
}

Duration Policy::remark_budget() const { return from_ns(in_ns(goals_.max_pause) * tuning::kRemarkShare); }

Duration Policy::predict_for_dead(Bytes used) const {
  return heap_.predict_for_dead(saturating_sub(used, heap_.kept()));
}

bool Policy::prefers_cycle(const HeapState& heap) const {
  if (!heap.cycle_is_possible) return false;
  if (goals_.start_occupancy != 0 || heap.has_vast_roots) return true;
  // Less room makes a pause shorter, but more frequent, so it may be cut only as far as cycles would cost as much.
  const Bytes room = saturating_sub(heap_goal(), floor());
  const Bytes least = scaled(room, 1 / std::clamp(cycle_cost(), 1.0, tuning::kMostRoomCut));
  // Allocators pass a trigger by a little before the collector hears of it, which must not change its mind.
  const Bytes growth = saturating_sub(heap.occupancy, floor() + room / 8);
  return heap_.growth_within(longest_full_pause()) < std::max(least, growth);
}

Bytes Policy::pause_start() const { return std::min(heap_goal(), floor() + heap_.growth_within(longest_full_pause())); }

/// What is in use when the next collection's room begins.
Bytes Policy::floor() const { return heap_.kept() + (generational() ? eden() + survivor_space() : 0); }

Bytes Policy::within_limits(Bytes line) const {
  // Near the limit this leaves room for fragmentation, but not so little that collections never end.
  const Bytes kept = heap_.kept();
  const Bytes ceiling =
      std::max(goals_.max_heap - goals_.max_heap / 8, kept + std::max(kept / 16, tuning::kSmallestEden));
  return std::min(std::max(line, goals_.min_heap), ceiling);
}

Bytes Policy::bound() const {
  // The young generation takes up room. So does what a cycle kept only for being new, and what waits for destructors.
  const Bytes room = is_lean() ? lean_room() : heap_.most_room(goals_);
  const Bytes waiting = goals_.leaks_only ? 0 : heap_.doomed();
  const Bytes taken = floor() - heap_.kept() + heap_.floating() + waiting;
  return within_limits(floor() + std::max(saturating_sub(room, taken), is_lean() ? room / 4 : room / 2));
}

Bytes Policy::heap_goal() const { return std::min(within_limits(floor() + heap_.room(goals_)), bound()); }

Bytes Policy::cycle_start() const {
  const Bytes goal = heap_goal();
  const Bytes room = saturating_sub(goal, floor());
  if (goals_.start_occupancy != 0)
    return std::max(scaled(goal, goals_.start_occupancy / 100.0), goal - room + room / 16);
  // A heap that is being built gives a cycle little to free, and will go on growing whenever that starts.
  if (heap_.is_building()) return goal - room / 4;
  // The cycle should end by the bound, but one that starts too soon has little to free.
  const Bytes runway = saturating_sub(pacer_.runway(), floor() - heap_.kept());
  return std::clamp(saturating_sub(bound(), runway), goal - scaled(room, tuning::kMostRunwayShare), goal - room / 16);
}

Bytes Policy::overshoot() const {
  return std::max(heap_.most_room(goals_), is_lean() ? tuning::kLeanOvershoot : tuning::kLeastOvershoot);
}

Pacing Policy::pacing() const {
  const Bytes ramp = pacer_.is_crowded() ? heap_.most_room(goals_) : overshoot();
  // No young collection runs beside a snapshot, so what the program put into eden then would stay as floating garbage.
  const Bytes start =
      saturating_sub(bound(), rescans() ? floor() - heap_.kept() : 0) + (heap_.is_building() ? ramp / 2 : 0);
  // The prediction leaves out roots that no pause has read yet.
  const Duration full_pause = std::max(heap_.predict_pause(saturating_sub(start, heap_.kept())), heap_.marking_roots());
  return {start, ramp, pacer_.predict_cycle(start), goals_.max_pause / 4, full_pause};
}

Bytes Policy::patience() const {
  // A heap that has just changed is likely to change again, so the wait doubles from a short one.
  const double affordable = in_ns(heap_.predict_pause(0)) / tuning::kPeriodicShare * young_.bytes_per_ns();
  const double goal = in_bytes(heap_goal());
  const double doubled =
      std::max(4 * goal, in_bytes(tuning::kLeastPatience)) * (1U << std::min(heap_.unchanged(), 20U));
  return from_bytes(std::min(doubled, std::max(affordable, 2 * goal)));
}

unsigned Policy::fill_limit(bool scanned, Bytes in_blocks) const {
  // Small holes are slow to fill, and old objects beside new ones are scanned in each young pause. So only sparse
  // blocks are used, for as long as the holes in the others waste little.
  const unsigned sparse = scanned ? 4 : 5;
  const Bytes goal = heap_goal();
  const Bytes waste = saturating_sub(in_blocks, goal) * (is_lean() ? 2 : 1);
  const unsigned denser = waste > goal / 2 ? 3 : waste > goal / 4 ? 2 : 0;
  return std::min(sparse + denser, 7U);
}

}  // namespace gleaner::collectors
