#include "collectors/policy/policy.hpp"

#include <numeric>
#include <utility>

namespace gleaner::collectors {
namespace {

using namespace std::chrono_literals;

/// Of the live bytes. It keeps the peak near that of Boehm's collector, whose objects are bigger.
constexpr double kHeadroomShare = 0.7;
/// A small heap whose pauses take more than `time_ratio` allows gets this much.
constexpr Bytes kSmallRoom = 36_MiB;
/// Half of a typical last-level cache. A bigger nursery is allocated from memory, which costs what fewer pauses gain.
constexpr Bytes kLargestFloor = 16_MiB;
constexpr Bytes kSmallestEden = 512_KiB, kSmallestTracedEden = 4_MiB;
/// Programs that free most of what they allocate are left alone until they have grown by this much.
constexpr Bytes kLeakFloor = 20_MiB;
/// Measured: the fault, and protecting the page again.
constexpr double kFaultNs = 1500;
/// Measured: what allocating from a nursery in the cache saves over memory.
constexpr double kCacheGainNsPerByte = 0.04;

Bytes scaled(Bytes size, double factor) { return static_cast<Bytes>(static_cast<double>(size) * factor); }
double nanoseconds(Duration length) { return static_cast<double>(length.count()); }

}  // namespace

Policy::Policy(const Goals& goals)
    : goals_(goals), generational_(!goals.leaks_only), tenuring_age_(goals.max_tenuring) {
  if (goals.leaks_only) floor_ = kLeakFloor;
  eden_ = goals.young_size != 0 ? scaled(goals.young_size, goals.survivor_ratio / (goals.survivor_ratio + 2.0))
                                : std::clamp(goals.min_heap / 4, floor_, kLargestFloor);
}

void Policy::set_goals(const Goals& goals) {
  if (goals.min_heap != goals_.min_heap) eden_ = std::max(eden_, Policy(goals).eden_);
  goals_ = goals;
}

Bytes Policy::headroom() const {
  const Bytes share = scaled(lasting_, goals_.leaks_only ? 0.5 : kHeadroomShare * goals_.headroom);
  return std::max({share, floor_, relief_, root_bytes_ / 2}) * (goals_.leaks_only ? idle_factor_ : 1);
}

Bytes Policy::eden() const {
  return std::min(eden_, std::max(saturating_sub(goals_.max_heap, live_) / 2, kSmallestEden));
}
Bytes Policy::survivor_space() const { return eden() / std::max(goals_.survivor_ratio, 1U); }

Bytes Policy::heap_goal() const {
  // Without generations, all that a period allocates may wait for destructors through the next, so the two share the
  // room.
  const Bytes room = generational_
                         ? std::max(headroom(), eden() + eden() / 2 + 2 * survivor_space())
                         : std::max(saturating_sub(headroom(), goals_.leaks_only ? 0 : doomed_), headroom() / 2);
  const Bytes kept = live_ + doomed_;
  const Bytes wanted = std::max(lasting_ + doomed_ + room, kept + std::clamp(runway_, room / 2, room * 3 / 4));
  // Near the limit, leave room for what fragmentation takes, but not so little that collections never end.
  const Bytes ceiling = std::max(goals_.max_heap - goals_.max_heap / 8, kept + std::max(kept / 16, kSmallestEden));
  return std::min(std::max(wanted, goals_.min_heap), ceiling);
}

unsigned Policy::fill_limit(bool scanned, Bytes in_blocks) const {
  // Small holes are slow to fill, and old objects beside new ones are scanned in each young pause. So only sparse
  // blocks are used, for as long as the others waste little.
  const unsigned sparse = scanned ? 4 : 5;
  const double excess = static_cast<double>(in_blocks) / static_cast<double>(heap_goal()) - 1.25;
  return std::min(sparse + (excess > 0.25 ? 3 : excess > 0 ? 2 : 0), 7U);
}

bool Policy::prefers_cycle(const HeapState& heap, bool always) const {
  // What dies during a cycle stays until the next, and then for its destructor, which triples a small heap.
  // A program that only leaks is spared the tracking until pauses get long.
  const bool pause_is_bearable =
      heap.has_destructors && allows_long_pauses()
          ? predict_tracing(heap.occupancy) <= 4 * goals_.max_pause
          : predict_marking(heap.occupancy) <= (goals_.leaks_only ? 8 * goals_.max_pause : goals_.max_pause / 5);
  return heap.cycle_is_possible && (!avoids_cycles() || heap.has_large_roots || goals_.needs_generations) &&
         (!pause_is_bearable || (heap.has_large_roots && !goals_.leaks_only) || goals_.start_occupancy != 0 || always);
}

Bytes Policy::pacing_start() const { return std::max(heap_goal(), growing_ ? 64_MiB : 0); }

Bytes Policy::cycle_start() const {
  const Bytes goal = heap_goal();
  const Bytes room = goal - live_ - doomed_;
  if (goals_.start_occupancy != 0)
    return std::max(scaled(goal, goals_.start_occupancy / 100.0), goal - room + room / 16);
  // How fast a heap that is being built will grow during the cycle is not known yet.
  if (growing_ && (!generational_ || losses_ != 0)) return goal - std::min(room, headroom()) * 3 / 4;
  return goal - std::clamp(runway_, room / 16,
                           generational_ ? std::max(room / 16, saturating_sub(room, eden()) / 2) : room * 3 / 4);
}

Bytes Policy::failure_line() const { return heap_goal() + std::max(headroom(), 64_MiB); }

Duration Pacing::delay(Bytes used, Bytes bytes) const {
  // From nothing at the goal to 100 MB/s, which is slower than any marker, a quarter of the way to the failure line.
  constexpr double kSlowestNsPerByte = 10;
  const double behind =
      static_cast<double>(saturating_sub(used, start)) / static_cast<double>(saturating_sub(failure_line, start) + 1);
  const double wait = std::min(4 * behind, 1.0) * kSlowestNsPerByte * static_cast<double>(bytes);
  return std::min(Duration(static_cast<Duration::rep>(wait)), pause_goal / 8);
}

Bytes Policy::patience() const { return std::max(heap_goal(), 128_MiB) * idle_factor_; }

Duration Policy::predict_marking(Bytes used) const {
  return Duration(static_cast<Duration::rep>(marking_ns_per_byte_ * static_cast<double>(used)));
}

Duration Policy::predict_tracing(Bytes used) const {
  return Duration(static_cast<Duration::rep>(tracing_ns_per_byte_ * static_cast<double>(used)));
}

bool Policy::over_time_ratio(Duration pause, Duration running) const { return pause * goals_.time_ratio > running; }

Bytes Policy::largest_eden() const {
  if (goals_.throughput) return std::max(live_, 256_MiB);
  // An eden of objects with destructors is held twice over, and its pauses hardly get cheaper as it grows.
  return eden_is_traced_ ? std::clamp(live_ / 8, kSmallestTracedEden, kLargestFloor) : kLargestFloor;
}

void Policy::resize_eden(const YoungSample& sample) {
  eden_is_traced_ = 4 * sample.for_dead > sample.pause;
  // Pauses vary, so aim well under the goal, unless the fixed part then leaves no time for an eden worth having. The
  // time for the dead varies little.
  const Duration aim =
      std::min(std::clamp(2 * sample.fixed, goals_.max_pause * 2 / 5, goals_.max_pause * 2 / 3) + sample.for_dead,
               goals_.max_pause * 4 / 5);
  const Duration pause = std::min(sample.pause, std::exchange(last_young_pause_, sample.pause));
  if (pause > aim) {
    const bool eden_matters = 2 * pause > 3 * sample.fixed;
    if (eden_matters)
      eden_ = std::max(scaled(eden_, std::max(0.5, nanoseconds(aim) / nanoseconds(pause))), kSmallestEden);
  } else if (sample.pause + (sample.pause - sample.fixed) / 3 < aim &&
             (goals_.throughput || 4 * sample.freed > eden_) &&
             over_time_ratio(sample.pause - sample.for_dead, sample.running)) {
    eden_ = std::max(eden_, std::min(eden_ + eden_ / 2, largest_eden()));
  } else if (goals_.throughput && !over_time_ratio(4 * sample.pause, sample.running)) {
    eden_ = std::max(eden_ - eden_ / 16, std::min(eden_, floor_));
  }
}

void Policy::choose_tenuring_age(const YoungSample& sample) {
  tenuring_age_ = goals_.max_tenuring;
  Bytes total = 0;
  for (unsigned age = 0; age < goals_.max_tenuring; ++age) {
    total += sample.by_age[age];
    if (2 * total <= survivor_space()) continue;
    tenuring_age_ = std::min(tenuring_age_, age + 2);
    break;
  }
  // If nearly all that survived once has survived again, more ageing would only trace it more often.
  const bool long_lived = last_first_age_ >= 64_KiB && sample.by_age[1] >= last_first_age_ - last_first_age_ / 8;
  if (goals_.adaptive && long_lived) tenuring_age_ = std::min(tenuring_age_, 2U);
  last_first_age_ = sample.by_age[0];
}

void Policy::weigh_generations(const YoungSample& sample) {
  constexpr unsigned kMostLosses = 5, kProof = 8, kSuccess = 64;
  // Doomed objects take twice the room, and are read twice more: by their trace, and by their destructors.
  const double doomed_share = static_cast<double>(sample.doomed) / static_cast<double>(sample.freed + 1);
  const double room_share =
      std::max(kHeadroomShare, static_cast<double>(kSmallRoom) / static_cast<double>(live_ + 1)) / (1 + doomed_share);
  const double gain_per_byte = marking_ns_per_byte_ / room_share + kCacheGainNsPerByte * (1 + 2 * doomed_share);
  const double faulting = kFaultNs * static_cast<double>(sample.faults);
  const double cost = nanoseconds(sample.pause - sample.for_dead) + faulting;
  const double gain = gain_per_byte * static_cast<double>(sample.freed);
  // With little survival and few writes, the cost is that of any pause, which a whole-heap collection pays as well.
  const bool cheap = 8 * sample.freed >= 7 * eden() && sample.faults * kPageBytes < eden() / 8 &&
                     sample.pause - sample.for_dead < std::max<Duration>(3 * sample.fixed, 1ms);
  // Whole-heap collections in their place would promote the dead, and keep them until the one after.
  const bool spares_promotion = 4 * sample.doomed >= 3 * eden();
  const bool hopeless = faulting > gain_per_byte * static_cast<double>(eden());
  losses_ = cost <= gain || cheap || (spares_promotion && !hopeless) ? 0
                                                                     : losses_ + (hopeless          ? 3
                                                                                  : cost > 4 * gain ? 2
                                                                                                    : 1);
  const bool still_building = young_samples_ == 0 && 32 * sample.freed < eden();
  if (losses_ >= kMostLosses || still_building) give_up_generations(hopeless);
  // With young collections, cycles are few and their cost no longer matters.
  if (generational_ && young_samples_ == kProof) pauses_before_cycle_ = costly_cycles_ = 0;
  if (++young_samples_ == kSuccess) next_wait_ = 1;
}

void Policy::after_young(const YoungSample& sample) {
  young_paid_ = true;
  choose_tenuring_age(sample);
  if (!goals_.adaptive) return;
  // Whoever sizes the young generation wants one.
  if (goals_.young_size == 0 && !sample.needed && !sample.disturbed) weigh_generations(sample);
  if (goals_.young_size == 0 || goals_.throughput) resize_eden(sample);
}

void Policy::give_up_generations(bool for_writes) {
  constexpr unsigned kLongestWait = 64;
  if (!std::exchange(generational_, false)) return;
  young_paid_ = false;
  lost_to_writes_ = for_writes;
  if (for_writes) next_wait_ = std::max(next_wait_, 8U);
  wait_ = goals_.adaptive ? next_wait_ : 1;
  next_wait_ = std::min(8 * next_wait_, kLongestWait);
}

bool Policy::try_generations(bool needed) {
  if (!generational_ && !goals_.leaks_only && (needed || wait_ <= 1)) {
    generational_ = true;
    young_samples_ = losses_ = 0;
    last_young_pause_ = {};
    if (goals_.young_size == 0) eden_ = std::max(eden_, 4_MiB);
  }
  if (wait_ > 0) --wait_;
  return generational_;
}

void Policy::note_costly_cycle(bool very) {
  constexpr unsigned kMostInARow = 3, kPausesBetweenTries = 32;
  costly_cycles_ += very ? 2 : 1;
  if (costly_cycles_ >= kMostInARow) pauses_before_cycle_ = kPausesBetweenTries;
}

void Policy::weigh_cycles(const WholeSample& sample, bool grew) {
  const Duration in_one_pause = predict_marking(sample.live) + sample.for_dead;
  if (!allows_long_pauses() || in_one_pause > kLongestUnaskedPause) {
    pauses_before_cycle_ = 0;
  } else if (sample.first_marked == 0) {
    pauses_before_cycle_ = std::max(pauses_before_cycle_, 1U) - 1;
  } else if (!young_paid_ || grew) {
    // A growing heap makes allocators wait until the cycles start earlier, and a narrow one would in a pause too.
    const Duration waited = grew || sample.narrow ? Duration{} : sample.waited;
    const double cost = nanoseconds(sample.pause + waited) + kFaultNs * static_cast<double>(sample.faults);
    // Measured: the marker also takes cache and bandwidth from the program, and each protection empties its TLB.
    // So a cycle must win clearly, except where a pause would have no use for the other processors.
    const double bearable = sample.narrow
                                ? nanoseconds(std::max(in_one_pause, goals_.max_pause))
                                : nanoseconds(in_one_pause) / (in_one_pause <= goals_.max_pause && !grew ? 4 : 2);
    const bool very_costly = cost > 2 * nanoseconds(std::max(in_one_pause, goals_.max_pause));
    if (cost > bearable) return note_costly_cycle(very_costly);
    costly_cycles_ = 0;
  }
}

void Policy::size_headroom(const WholeSample& sample) {
  if (!goals_.adaptive || goals_.leaks_only) return;
  // More room makes marking rarer, but the dead must be traced whatever the room is.
  const Duration pause = sample.first_marked == 0 ? sample.pause - sample.for_dead : sample.pause;
  if (over_time_ratio(pause, sample.running)) {
    floor_ = std::max(floor_, std::min(2 * std::max(floor_, headroom()),
                                       goals_.throughput ? std::max(2 * live_, 64_MiB) : kSmallRoom));
  } else if (goals_.throughput) {
    floor_ = std::max(floor_ - floor_ / 8, 4_MiB);
  }
  // The room in which the program would have run for this many times the pause.
  constexpr double kRunningPerPause = 8;
  const double ratio = nanoseconds(pause) / nanoseconds(std::max(sample.running - sample.pause, Duration(1us)));
  const Bytes wanted = scaled(sample.freed, std::min(kRunningPerPause * ratio, 8.0));
  relief_ = std::min({(relief_ + wanted) / 2, scaled(lasting_, 3 * goals_.headroom), 128_MiB});
}

void Policy::after_whole(const WholeSample& sample) {
  // While a heap is being built everything survives, which says nothing of what comes next.
  growing_ = sample.live > most_live_ + std::max(most_live_ / 4, 2_MiB);
  if (growing_ && !lost_to_writes_) wait_ = std::min(wait_, next_wait_ = 1);
  const bool found_little =
      goals_.leaks_only ? sample.freed + sample.doomed < 1_MiB : sample.before < sample.live + sample.live / 4;
  const bool grew = sample.live > live_ + live_ / 4;
  idle_factor_ = !found_little || (grew && !goals_.leaks_only)
                     ? 1
                     : std::min((goals_.leaks_only ? 2 : 4) * idle_factor_, goals_.leaks_only ? 4U : 64U);

  runway_ = std::max(scaled(sample.growth, 1.25), runway_ - runway_ / 4);
  if (sample.live >= 2_MiB) {
    // A cycle's time is only an estimate of a pause's, so it lowers the rate slowly.
    const double rate = nanoseconds(sample.marking) / static_cast<double>(sample.live);
    marking_ns_per_byte_ = sample.first_marked != 0 ? std::max(rate, marking_ns_per_byte_ * 0.9) : rate;
  }
  if (sample.before >= 2_MiB)
    tracing_ns_per_byte_ = nanoseconds(sample.marking + sample.for_dead) / static_cast<double>(sample.before);
  lasting_ = sample.first_marked != 0 ? std::clamp(sample.first_marked, sample.live / 2, sample.live) : sample.live;
  // A cycle that follows a queue marks all that is added to it meanwhile, and more room would only add more.
  if (sample.narrow)
    lasting_ = std::min(lasting_, std::max(saturating_sub(sample.live, sample.growth), sample.live / 8));
  most_live_ = std::max(most_live_, sample.live);
  live_ = sample.live;
  if (goals_.young_size == 0) eden_ = std::min(eden_, largest_eden());
  weigh_cycles(sample, grew);
  doomed_ = sample.doomed;
  root_bytes_ = sample.root_bytes;
  size_headroom(sample);
  young_paid_ = false;
}

}  // namespace gleaner::collectors
