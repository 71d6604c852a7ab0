// The pacer against a made-up program and destructor thread.
#include "runtime/references/destructor_pacer.hpp"

#include <gtest/gtest.h>

namespace gleaner::runtime {
namespace {

using namespace std::chrono_literals;

struct Outcome {
  Bytes largest_backlog = 0;
  Duration longest_wait{}, total_wait{};
};

/// One thread makes objects of `size` bytes in no time, and each 4 MiB of them is collected. A destructor takes `each`.
Outcome simulate(Bytes size, Duration each, int collections) {
  DestructorPacer pacer;
  DestructorPacer::Progress progress{Instant(1s), 0, 0};
  Outcome outcome;
  Duration worked{};
  const std::uint64_t per_collection = 4_MiB / size;
  for (int collection = 0; collection < collections; ++collection) {
    for (std::uint64_t made = 0; made < per_collection && pacer.step() != 0;) {
      const std::uint64_t count = std::min<std::uint64_t>(pacer.step(), per_collection - made);
      made += count;
      const DestructorPacer::Progress before = progress;
      const DestructorPacer::Wait wait = pacer.charge(progress, count);
      if (wait.longest == Duration::zero()) continue;
      const Duration length =
          std::min(wait.longest, each * static_cast<int>(wait.finished - progress.finished) - worked);
      progress.now += length;
      progress.finished += static_cast<std::uint64_t>((worked + length) / each);
      worked = (worked + length) % each;
      pacer.end_wait(before, progress, wait);
      outcome.longest_wait = std::max(outcome.longest_wait, length);
      outcome.total_wait += length;
    }
    progress.queued += per_collection;
    pacer.begin_period(progress, 4_MiB, 625us);
    outcome.largest_backlog = std::max(outcome.largest_backlog, (progress.queued - progress.finished) * size);
  }
  return outcome;
}

TEST(DestructorPacer, BoundsTheBacklogInShortWaits) {
  for (const Duration each : {Duration(20ns), Duration(1us), Duration(100us)}) {
    const Outcome outcome = simulate(64, each, 30);
    EXPECT_LE(outcome.largest_backlog, 8_MiB) << each.count();
    EXPECT_LE(outcome.longest_wait, 2ms) << each.count();
  }
}

TEST(DestructorPacer, BoundsTheBacklogOfSlowDestructors) {
  for (const Duration each : {6ms, 30ms}) {
    const Outcome outcome = simulate(64_KiB, each, 100);
    EXPECT_LE(outcome.largest_backlog, 16_MiB) << each.count();
    EXPECT_LE(outcome.longest_wait, 4 * each) << each.count();
  }
}

TEST(DestructorPacer, GivesUpOnADestructorThatNeverEnds) {
  const Outcome outcome = simulate(1_KiB, 1h, 50);
  EXPECT_LE(outcome.longest_wait, 50ms);
  EXPECT_LE(outcome.total_wait, 2s);
}

}  // namespace
}  // namespace gleaner::runtime
