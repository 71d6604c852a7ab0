// G1's choice of old regions to evacuate, and their remembered sets. Everything here needs the collector lock.
//
// After a cycle, the regions with the most free space among objects that may move become candidates. A concurrent pass
// then lists, for each, the words of the heap that point into it. From its start on, young pauses add the words of
// written pages, so the lists stay complete. They may hold stale entries, which the evacuator checks.
#pragma once

#include "collectors/phases/marker.hpp"

namespace gleaner::collectors::regions {

/// Small, since the scattered words that point into one region must all be rewritten within a pause.
inline constexpr Bytes kRegionBytes = 256_KiB;

/// After the sweep. Gives the number of candidates.
std::size_t choose_candidates();
/// Goes on with the concurrent pass. False if the limit came first.
bool build_remembered_sets(const Limit& limit);
/// Gives the candidates back to the allocator.
void abandon();

/// Nothing could move in this pause. The sets grow meanwhile, so after a few such pauses they are abandoned.
void miss_turn();

[[nodiscard]] bool has_candidates();
/// Whether the next young pause should be a mixed one.
[[nodiscard]] bool is_ready();

/// In a young pause, before the cards are cleared: records what the old objects on these pages point at.
void remember(std::span<const Pages> written, unsigned workers);

struct CollectionSet {
  platform::ScopedVector<BlockIndex> blocks;
  platform::ScopedVector<Address> words;
  std::size_t regions = 0;
  double work = 0;
  Duration predicted{};
};
/// Takes the candidates that free the most per predicted millisecond, as many as fit in `budget`, and at least one.
void take(Duration budget, CollectionSet& set);
void learn(const CollectionSet& set, Duration took);

struct Census {
  std::size_t eden, survivor, old, humongous;
};
/// In a pause: the regions in each role, which follows from what a region holds.
Census census();

}  // namespace gleaner::collectors::regions
