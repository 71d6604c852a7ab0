// G1's choice of old regions to evacuate, and their remembered sets. Callers hold the collector lock.
//
// A region is a stretch of eight blocks. After a cycle, each region that has sparse blocks of movable objects becomes a
// candidate, and allocation stays out of those blocks. A concurrent pass then lists, for each candidate, the words of
// the heap that point into it. From the start of that pass, young pauses add the words of written pages, so the lists
// stay complete. They may hold stale entries, which the evacuator checks.
//
// Candidates are ranked by the bytes that their evacuation frees, over the work that it takes. The work grows with the
// live bytes to copy and with the remembered words to rewrite, and measured pauses tell how long a unit of it takes.
#pragma once

#include "collectors/phases/marker.hpp"
#include "collectors/policy/predictor.hpp"

namespace gleaner::collectors {

/// Regions are small, since the scattered words that point into one must all be rewritten within a pause.
inline constexpr Bytes kRegionBytes = 256_KiB;

/// The old regions whose sparse blocks one mixed pause empties.
struct CollectionSet {
  /// The blocks to empty, and the words that may point into them.
  platform::ScopedVector<BlockIndex> blocks;
  platform::ScopedVector<Address> words;
  std::size_t regions = 0;
  double work = 0;
  Duration predicted{};
};

class Regions {
 public:
  /// Runs after a cycle's sweep, and gives the number of candidates. It chooses none if they would free too little.
  std::size_t choose_candidates();
  /// Goes on with the concurrent pass, and ranks the candidates at its end. Gives false if the limit came first.
  bool build_remembered_sets(const Limit& limit);
  /// Records what the old objects on these pages point at. It runs in a young pause, with the list from its start.
  void remember(std::span<const Pages> written, unsigned workers);
  /// Takes the best candidates into `set`: as many as are predicted to fit in `budget`, and at least one.
  void take_best(Duration budget, CollectionSet& set);
  /// Improves the prediction with the time that the evacuation of `set` took.
  void learn(const CollectionSet& set, Duration took);
  /// Nothing could move in this pause. The sets grow meanwhile, so after a few such pauses they are abandoned.
  void miss_turn();
  /// Forgets the candidates. The next whole-heap sweep gives their blocks back to the allocator.
  void abandon();

  [[nodiscard]] bool has_candidates() const { return !candidates_.empty(); }
  /// Whether there are candidates, and their remembered sets are complete.
  [[nodiscard]] bool is_ready() const { return ready_ && has_candidates(); }

 private:
  struct Candidate;
  /// A candidate's index in `by_number_`. Zero stands for none.
  using Number = std::uint16_t;
  /// For one block: the candidate that each of its words last pointed into.
  using Seen = std::array<Number, runtime::kBlockBytes / sizeof(Word)>;

  [[nodiscard]] Number* number_of(BlockIndex block) const;
  void remember_pages(Pages pages, Selection selection, Number* seen);
  void drop(Candidate* candidate);

  /// Once they are ready, the best is last.
  platform::OwnVector<Candidate*> candidates_;
  platform::OwnVector<Candidate*> by_number_;
  /// For each half of the heap, and each block in it: the candidate that is to empty that block.
  std::array<platform::OwnVector<Number>, 2> numbers_;
  /// This has an entry for each block of a large object that has been written. Most words of a written page are as they
  /// were, and must not be added to a set over and over.
  platform::OwnVector<Seen*> seen_by_block_;
  /// The blocks that the concurrent pass has yet to read.
  runtime::BlockSpan to_scan_{};
  bool ready_ = false;
  unsigned missed_turns_ = 0;
  Predictor cost_per_unit_{std::chrono::microseconds(1)};
};

/// How many regions there are in each of HotSpot's roles. Here a role follows from what a region holds.
struct RegionCensus {
  std::size_t eden, survivor, old, humongous;
};
/// The world is stopped.
RegionCensus count_regions();

}  // namespace gleaner::collectors
