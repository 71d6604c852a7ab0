// Objects whose loss shows, and the end of a cycle that must have worked.
#pragma once

#include <sys/wait.h>

#include <functional>
#include <vector>

#include "tests/snapshot/stepper.hpp"
#include "tests/support/collecting.hpp"
#include "tests/support/rerun.hpp"

namespace gleaner::test {

/// A stale word may keep one object by chance, so each test uses this many.
inline constexpr int kPrizes = 64;

inline statistics before_cycle;

inline bool take_snapshot() {
  finish_collection();
  before_cycle = stats();
  return start_snapshot_cycle();
}

/// Runs `body` in a forked child, and gives that child's status.
inline int in_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    body();
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  return status;
}

/// Fails the test unless the cycle ends as a cycle. Then runs the destructors that it has found.
inline void finish_cycle() {
  finish_collection();
  EXPECT_EQ(stats().concurrent_cycles, before_cycle.concurrent_cycles + 1);
  EXPECT_EQ(stats().full_collections, before_cycle.full_collections);
  run_destructors();
}

/// Fails the test unless a pause takes over from the cycle.
inline void finish_failed_cycle() {
  finish_collection();
  EXPECT_EQ(stats().concurrent_cycles, before_cycle.concurrent_cycles);
  EXPECT_EQ(stats().full_collections, before_cycle.full_collections + 1);
  run_destructors();
}

/// Fills `places` with the only pointers to new objects, and gives the count of those that have been destroyed.
inline std::atomic<int>& put_prizes(Counted** places) {
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] { std::generate_n(places, kPrizes, [&] { return gc_new<Counted>(destroyed); }); });
  return destroyed;
}

inline std::atomic<int>& drop_prizes() {
  static std::array<Counted*, kPrizes> places;
  std::atomic<int>& destroyed = put_prizes(places.data());
  explicit_bzero(places.data(), sizeof places);
  return destroyed;
}

}  // namespace gleaner::test
