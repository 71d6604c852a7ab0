// When to collect, and how big the generations are: arithmetic over measurements, with no heap behind it.
#pragma once

#include <array>

#include "collectors/collections.hpp"

namespace gleaner::collectors {

/// Unless the user has set a goal, one pause this long is better than slowing the program for long.
inline constexpr Duration kLongestUnaskedPause = std::chrono::milliseconds(40);

struct Goals {
  Bytes min_heap = 0;
  Bytes max_heap = ~Bytes{0} / 4;
  /// Zero lets the policy choose.
  Bytes young_size = 0;
  unsigned survivor_ratio = 8;
  unsigned max_tenuring = 15;
  Duration max_pause = std::chrono::milliseconds(5);
  /// The user has set `max_pause`, so it comes before throughput.
  bool strict_pauses = false;
  unsigned time_ratio = 19;
  bool adaptive = true;
  /// Per cent of the heap's goal, or zero to start a cycle by measurement.
  unsigned start_occupancy = 0;
  /// Spend memory to meet `time_ratio`.
  bool throughput = false;
  /// Only malloc blocks, which the program mostly frees itself.
  bool leaks_only = false;
  /// Scales the room above the live bytes.
  double headroom = 1;
  /// Young collections must go on, even at a loss.
  bool needs_generations = false;
  /// How many full collections of CMS go without compaction, between two that compact.
  unsigned compact_every = 0;
};

struct YoungSample {
  Duration pause;
  /// Since the last collection ended.
  Duration running;
  /// Found dead, whether or not it must wait for destructors.
  Bytes freed;
  /// Writes to protected pages.
  std::size_t faults;
  /// Survivors by age.
  std::array<Bytes, 16> by_age;
  /// Young collections must go on, even at a loss.
  bool needed = false;
  /// The part of the pause that a smaller eden would not shorten.
  Duration fixed{};
  /// The part that went into tracing dead objects, which a whole-heap collection would have to do as well.
  Duration for_dead{};
  /// The part of `freed` that waits for destructors.
  Bytes doomed = 0;
  /// Destructors of old objects have been writing to old pages, which says nothing of the program's habits.
  bool disturbed = false;
};

struct WholeSample {
  /// In use when it began.
  Bytes before;
  Bytes live, doomed, freed;
  Bytes root_bytes;
  /// What one pause takes to mark, and to trace the dead.
  Duration marking, for_dead;
  Duration pause;
  /// Since the last whole-heap collection ended.
  Duration running;
  /// By how much the heap grew while a concurrent cycle ran.
  Bytes growth;
  /// What a cycle had marked before precleaning. The rest of `live` is mostly objects that were new, and soon die.
  Bytes first_marked;
  /// What a cycle cost the program beside its pauses: writes to protected pages, and waits for the marker.
  std::size_t faults;
  Duration waited;
  /// Most of the work was of a kind that only one worker can do, such as following a list.
  bool narrow;
};

/// How allocators are slowed while a cycle is behind.
struct Pacing {
  Bytes start, failure_line;
  Duration pause_goal;

  /// How long a thread waits for the marker before it allocates `bytes`, with `used` in use.
  [[nodiscard]] Duration delay(Bytes used, Bytes bytes) const;
};

class Policy {
 public:
  constexpr Policy() = default;
  explicit Policy(const Goals& goals);

  /// Keeps what has been measured.
  void set_goals(const Goals& goals);

  void after_young(const YoungSample& sample);
  /// `for_writes`: too many old pages were written for a young collection to be worth it.
  void give_up_generations(bool for_writes = false);
  /// At the end of a whole-heap trace: whether young collections are to follow it.
  bool try_generations(bool needed);
  void after_whole(const WholeSample& sample);
  /// One that the program outran is `very` costly. After a few in a row, pauses take their place where that is allowed.
  void note_costly_cycle(bool very);

  [[nodiscard]] const Goals& goals() const { return goals_; }
  [[nodiscard]] bool generational() const { return generational_; }
  /// Cycles cost this program nearly as much time as a pause would, and that pause is bearable.
  [[nodiscard]] bool avoids_cycles() const { return pauses_before_cycle_ != 0; }
  /// Whether a pause may pass the goal for the sake of throughput. Never on a big heap, where short pauses matter most.
  [[nodiscard]] bool allows_long_pauses() const { return !goals_.strict_pauses && goals_.adaptive && live_ <= 256_MiB; }
  /// With `always`, a heap gets cycles however short a pause would be.
  [[nodiscard]] bool prefers_cycle(const HeapState& heap, bool always) const;
  [[nodiscard]] Bytes eden() const;
  [[nodiscard]] Bytes survivor_space() const;
  [[nodiscard]] unsigned tenuring_age() const { return tenuring_age_; }

  /// In eighths: how full a block may be for new objects to go into it, while the heap's blocks come to `in_blocks`.
  [[nodiscard]] unsigned fill_limit(bool scanned, Bytes in_blocks) const;

  /// The bytes in use by which the whole heap should have been collected.
  [[nodiscard]] Bytes heap_goal() const;
  [[nodiscard]] Bytes cycle_start() const;
  /// Past this, allocators wait for a cycle. A small heap that is being built is spared that.
  [[nodiscard]] Bytes pacing_start() const;
  /// Past this, a cycle has fallen behind for good.
  [[nodiscard]] Bytes failure_line() const;
  [[nodiscard]] Duration delay(Bytes used, Bytes bytes) const {
    return Pacing{pacing_start(), failure_line(), goals_.max_pause}.delay(used, bytes);
  }
  /// Old objects die without promotions too, so the whole heap is collected after this much allocation.
  [[nodiscard]] Bytes patience() const;
  /// Of a whole-heap trace in a pause, if everything in use were live.
  [[nodiscard]] Duration predict_marking(Bytes used) const;
  /// The same where the dead are traced too, if as much were dead as last time.
  [[nodiscard]] Duration predict_tracing(Bytes used) const;

 private:
  [[nodiscard]] Bytes headroom() const;
  [[nodiscard]] Bytes largest_eden() const;
  [[nodiscard]] bool over_time_ratio(Duration pause, Duration running) const;
  void resize_eden(const YoungSample& sample);
  void choose_tenuring_age(const YoungSample& sample);
  void weigh_generations(const YoungSample& sample);
  void size_headroom(const WholeSample& sample);
  void weigh_cycles(const WholeSample& sample, bool grew);

  Goals goals_;
  Bytes live_ = 0, doomed_ = 0, root_bytes_ = 0;
  /// The least headroom, which grows while pauses take too much of the time.
  Bytes floor_ = 4_MiB;
  /// More headroom still, while they take a large part of it.
  Bytes relief_ = 0;
  Bytes runway_ = 0;
  /// The live bytes, less what a cycle kept only for being new.
  Bytes lasting_ = 0, most_live_ = 0;
  /// In a row, with a very costly one counted twice.
  unsigned costly_cycles_ = 0;
  unsigned pauses_before_cycle_ = 0;
  /// Grows with each collection that finds little.
  unsigned idle_factor_ = 1;
  /// Until it is measured: 8 ns for an object of 32 bytes.
  double marking_ns_per_byte_ = 0.25, tracing_ns_per_byte_ = 0.25;

  bool generational_ = true;
  Bytes eden_ = 4_MiB;
  /// Much of the last young pause went into tracing dead objects.
  bool eden_is_traced_ = false;
  unsigned tenuring_age_ = 15;
  Bytes last_first_age_ = 0;
  /// A busy machine stretches single pauses, so only two long ones in a row count.
  Duration last_young_pause_{};
  /// Since generations were last tried: young collections, and the latest in a row that cost more than they saved.
  unsigned young_samples_ = 0, losses_ = 0;
  /// Whole-heap collections before generations are tried again, and what that will be after the next failure.
  unsigned wait_ = 0, next_wait_ = 1;
  /// They were given up for the faults, which no later phase of the program is likely to change.
  bool lost_to_writes_ = false;
  /// There were young collections since the last whole-heap one, and they go on.
  bool young_paid_ = false;
  bool growing_ = true;
};

}  // namespace gleaner::collectors
