#include "collectors/policy/policy.hpp"

#include <gtest/gtest.h>

#include "collectors/policy/predictor.hpp"

namespace gleaner::collectors {
namespace {

using namespace std::chrono_literals;

/// A full pause, after the program had allocated as much as is alive in `running`.
WholeSample whole_with(Bytes live, Duration running = 10s) {
  return {.before = 2 * live, .live = live, .freed = live, .marking = Duration(live / 4), .running = running};
}

/// A full eden, of which `survivors` live on.
YoungSample young_with(const Policy& policy, Duration pause, Bytes survivors, std::size_t faults = 0) {
  return {.pause = pause, .running = 5ms, .freed = policy.eden() - survivors, .faults = faults, .by_age = {survivors}};
}

/// A policy whose heap has stopped growing.
Policy steady_policy(const WholeSample& sample, const Goals& goals = {}) {
  Policy policy(goals);
  for (int i = 0; i < 8; ++i) policy.after_whole(sample);
  return policy;
}

TEST(Policy, TheGoalFollowsTheLiveBytesWithinTheLimits) {
  for (const Bytes live : {0_MiB, 3_MiB, 100_MiB, 700_MiB, 1000_MiB}) {
    Policy policy({.min_heap = 64_MiB, .max_heap = 1_GiB});
    policy.after_whole(whole_with(live));
    EXPECT_GE(policy.heap_goal(), 64_MiB);
    EXPECT_LE(policy.heap_goal(), std::max(64_MiB, std::min(2 * live, 1_GiB + 64_MiB)));
    EXPECT_GT(policy.cycle_start(), live);
    EXPECT_LT(policy.cycle_start(), policy.heap_goal());
  }
}

TEST(Policy, OneStretchedPauseDoesNotBringOnCycles) {
  const WholeSample usual = whole_with(8_MiB, 20ms);
  WholeSample stretched = usual;
  stretched.marking *= 5;
  Policy policy = steady_policy(usual);
  // With no idle processor, cycles are dear.
  policy.after_whole({.mode = Mode::incremental_update, .live = 8_MiB, .marking = usual.marking, .pause = 10ms});
  const HeapState heap{.occupancy = 9_MiB, .cycle_is_possible = true};
  ASSERT_FALSE(policy.prefers_cycle(heap));
  policy.after_whole(stretched);
  EXPECT_FALSE(policy.prefers_cycle(heap));
  policy.after_whole(stretched);
  EXPECT_TRUE(policy.prefers_cycle(heap));
}

TEST(Policy, TheFirstOldGarbageIsTakenToCostWhatYoungGarbageDid) {
  const auto prefers_cycle = [](Duration for_dead) {
    Policy policy = steady_policy({.before = 12_MiB, .live = 12_MiB, .marking = 1ms, .running = 10s});
    policy.after_failure(Mode::incremental_update);  // Pauses may now take the whole goal.
    policy.after_young({.pause = for_dead + 100us, .for_dead = for_dead, .running = 5ms, .freed = 4_MiB});
    return policy.prefers_cycle({.occupancy = 40_MiB, .cycle_is_possible = true});
  };
  EXPECT_FALSE(prefers_cycle(10us));
  EXPECT_TRUE(prefers_cycle(2ms));
}

TEST(Policy, GarbageWithDestructorsIsNotFreeBeforeAnyHasBeenTimed) {
  const auto prefers_cycle = [](bool traces_dead) {
    Policy policy =
        steady_policy({.before = 100_MiB, .live = 100_MiB, .marking = 3ms, .running = 10s, .traces_dead = traces_dead});
    policy.after_failure(Mode::incremental_update);
    return policy.prefers_cycle({.occupancy = 170_MiB, .cycle_is_possible = true});
  };
  EXPECT_FALSE(prefers_cycle(false));
  EXPECT_TRUE(prefers_cycle(true));
}

TEST(Policy, TheWorkOnTheDeadFitsInARemarkOnlyWhileTheGarbageIsLittle) {
  WholeSample sample = whole_with(100_MiB);
  sample.for_dead = 20ms;
  const Policy policy = steady_policy(sample);
  EXPECT_LT(policy.predict_for_dead(105_MiB), policy.remark_budget());
  EXPECT_GT(policy.predict_for_dead(150_MiB), policy.remark_budget());
}

TEST(Policy, ASnapshotMustTakeLessFromAFrameThanAPause) {
  const auto prefers_cycle = [](Duration fork, std::size_t faults, Duration goal = 5ms) {
    WholeSample sample = whole_with(32_MiB);
    sample.mode = Mode::snapshot;
    sample.first_marked = sample.live;
    sample.pause = fork;
    sample.length = fork + 20ms;
    sample.faults = faults;
    Policy policy = steady_policy(sample);
    policy.set_goals({.max_pause = goal});
    return policy.prefers_cycle({.occupancy = 33_MiB, .cycle_is_possible = true});
  };
  EXPECT_TRUE(prefers_cycle(2ms, 100));
  EXPECT_FALSE(prefers_cycle(9ms, 100));
  EXPECT_FALSE(prefers_cycle(2ms, 8000));
  EXPECT_TRUE(prefers_cycle(2ms, 8000, 1ms));
}

TEST(Policy, RoomGoesByTheSquareRootOfTheRateUpToItsBound) {
  const auto room = [](Duration running) {
    HeapSizer sizer;
    for (int i = 0; i < 20; ++i) sizer.learn(whole_with(1_GiB, running), 250ms);
    return in_bytes(sizer.room({}));
  };
  EXPECT_NEAR(room(4s) / room(16s), 2, 0.05);
  EXPECT_LE(room(300ms), 0.75 * in_bytes(1_GiB));
  EXPECT_GE(room(1h), 0.1 * in_bytes(1_GiB));
}

TEST(Policy, ALeanHeapStaysSmallThroughOneStretchedPause) {
  WholeSample sample = whole_with(2_MiB, 2ms);
  sample.fixed = 300us;
  Policy lean = steady_policy(sample, {.lean = true});
  EXPECT_GT(steady_policy(sample).heap_goal(), 8_MiB);
  sample.fixed = 30ms;
  lean.after_whole(sample);
  EXPECT_LE(lean.heap_goal(), 8_MiB);
  // Roots that stay this costly must not take nearly all of the time.
  for (int i = 0; i < 30; ++i) lean.after_whole(sample);
  EXPECT_GT(lean.heap_goal(), 16_MiB);
  EXPECT_EQ(Policy({.young_size = 100_MiB, .lean = true}).eden(), 80_MiB);
}

TEST(Policy, YoungSizeIsSplitByTheSurvivorRatio) {
  const Policy policy({.young_size = 100_MiB});
  EXPECT_EQ(policy.eden(), 80_MiB);
  EXPECT_EQ(policy.survivor_space(), 10_MiB);
}

TEST(Policy, PromotesEarlierWhenOneAgeFillsHalfTheSurvivorSpace) {
  Policy policy({.young_size = 100_MiB, .adaptive = false});
  policy.after_young({.by_age = {1_MiB, 1_MiB, 1_MiB}});
  EXPECT_EQ(policy.tenuring_age(), 15);
  policy.after_young({.by_age = {0, 0, 6_MiB}});
  EXPECT_EQ(policy.tenuring_age(), 4);
}

TEST(Policy, EdenGrowsForTheTimeRatioAndShrinksForThePauseGoal) {
  for (const bool adaptive : {true, false}) {
    Policy policy({.young_size = 10_MiB, .adaptive = adaptive, .throughput = true});
    for (int i = 0; i < 2; ++i) policy.after_young(young_with(policy, 1ms, 0));
    const Bytes grown = policy.eden();
    EXPECT_EQ(grown > 8_MiB, adaptive);
    policy.after_young(young_with(policy, 40ms, 2_MiB));
    const Bytes before = policy.eden();
    EXPECT_GE(before, grown) << "one long pause may be noise";
    policy.after_young(young_with(policy, 40ms, 2_MiB));
    EXPECT_EQ(policy.eden() < before, adaptive);
  }
}

TEST(Policy, GivesUpGenerationsWhereTheyLoseAndSpacesItsTrialsByTheirCost) {
  for (const bool scattered_writes : {false, true}) {
    Policy policy = steady_policy(whole_with(100_MiB));
    for (int i = 0; i < 20 && policy.generational(); ++i) {
      policy.after_young(scattered_writes ? young_with(policy, 1ms, 0, policy.eden() / 512)
                                          : young_with(policy, 2ms, policy.eden()));
    }
    EXPECT_FALSE(policy.generational());
    int collections = 0;
    for (; !policy.try_generations() && collections < 1000; ++collections) policy.after_whole(whole_with(100_MiB));
    EXPECT_GE(collections, 10);
    EXPECT_LT(collections, 100);
  }
}

TEST(Policy, KeepsGenerationsWhereMostDieYoung) {
  Policy policy = steady_policy(whole_with(100_MiB));
  for (int i = 1; i < 100; ++i) policy.after_young(young_with(policy, i % 10 == 0 ? 10ms : 500us, 64_KiB));
  EXPECT_TRUE(policy.generational());
}

TEST(Policy, SlowsAllocatorsGentlyAndAllAtOneRate) {
  const Policy policy = steady_policy(whole_with(400_MiB));
  const Pacing pacing = policy.pacing();
  EXPECT_EQ(pacing.delay(policy.heap_goal(), 64_KiB, 1), 0ns);
  EXPECT_LT(pacing.delay(pacing.start + 1_MiB, 64_KiB, 1), pacing.delay(pacing.start + 20_MiB, 64_KiB, 1));
  EXPECT_GE(pacing.delay(pacing.start + 1_MiB, 64_KiB, 16), 15 * pacing.delay(pacing.start + 1_MiB, 64_KiB, 1));
  EXPECT_LT(pacing.delay(policy.failure_line(), 4_MiB, 64), policy.goals().max_pause);
}

TEST(Policy, ALargeObjectWaitsNoLongerThanAFullPauseWouldTake) {
  const auto wait_for_a_gib = [](Bytes live) {
    const Policy policy = steady_policy(whole_with(live));
    return policy.pacing().delay(policy.failure_line(), 1_GiB, 1);
  };
  // These heaps take 8 and 100 ms to mark.
  EXPECT_GT(wait_for_a_gib(32_MiB), 4ms);
  EXPECT_LT(wait_for_a_gib(32_MiB), 12ms);
  EXPECT_GT(wait_for_a_gib(400_MiB), 50ms);
  EXPECT_LT(wait_for_a_gib(400_MiB), 150ms);
}

TEST(Policy, ALargeObjectWaitsForAFirstCycleThatVastRootsHaveForced) {
  Policy policy;
  policy.expect_roots(4_GiB);
  const Pacing pacing = policy.pacing();
  EXPECT_GT(pacing.full_pause, 100ms);
  EXPECT_GT(pacing.delay(pacing.start + pacing.ramp, 1_GiB, 1), pacing.longest_wait);
}

TEST(Policy, HoweverCostlyCyclesAreAPauseStaysWithinTheGoal) {
  const auto prefers_cycle = [](Bytes live) {
    WholeSample cycle = whole_with(live);
    cycle.first_marked = live;
    cycle.faults = 100'000;
    Policy policy = steady_policy(whole_with(live));
    for (const Mode mode : {Mode::incremental_update, Mode::late_protection}) {
      cycle.mode = mode;
      policy.after_whole(cycle);
    }
    return policy.prefers_cycle({.occupancy = live, .cycle_is_possible = true});
  };
  // These heaps take 2 and 8 ms to mark.
  EXPECT_FALSE(prefers_cycle(8_MiB));
  EXPECT_TRUE(prefers_cycle(32_MiB));
}

TEST(Policy, MostlyTakesTheCheapestKindOfCycleAndTriesTheOthersNowAndThen) {
  for (const Mode cheapest : {Mode::incremental_update, Mode::late_protection}) {
    Policy policy = steady_policy(whole_with(100_MiB));
    policy.give_up_generations(1'000'000);
    int taken = 0;
    for (int i = 0; i < 200; ++i) {
      WholeSample cycle = whole_with(100_MiB);
      cycle.mode = policy.tracked_mode();
      cycle.faults = cycle.mode == cheapest ? 10'000 : 50'000;
      taken += cycle.mode == cheapest ? 1 : 0;
      policy.after_whole(cycle);
      policy.give_up_generations(1'000'000);
    }
    EXPECT_GE(taken, 180);
    EXPECT_LE(taken, 198);
  }
}

TEST(Policy, NewGoalsKeepWhatHasBeenMeasured) {
  Policy policy = steady_policy(whole_with(1_GiB));
  policy.set_goals({.headroom = 0.5});
  EXPECT_GT(policy.cycle_start(), 1_GiB);
}

TEST(Policy, FillsDenserBlocksOnceTheirHolesWasteMuch) {
  const Policy policy = steady_policy(whole_with(100_MiB));
  for (const bool scanned : {false, true}) {
    EXPECT_LT(policy.fill_limit(scanned, policy.heap_goal()), 6);
    EXPECT_EQ(policy.fill_limit(scanned, 2 * policy.heap_goal()), 7);
  }
}

TEST(Policy, LooksForLeaksLessOftenWhileThereAreNone) {
  Policy policy({.leaks_only = true});
  WholeSample sample = whole_with(100_MiB);
  policy.after_whole(sample);
  const Bytes leaking = policy.heap_goal();
  sample.freed = 0;
  policy.after_whole(sample);
  EXPECT_GT(policy.heap_goal(), leaking);
}

TEST(Predictor, LearnsTheCostAndPadsItByTheNoise) {
  Predictor steady(1ms);
  Predictor noisy(1ms);
  for (int i = 0; i < 100; ++i) {
    steady.learn(1000, 2ms);
    noisy.learn(1000, i % 2 == 0 ? 1ms : 3ms);
  }
  EXPECT_NEAR(to_milliseconds(steady.predict(500)), 1, 0.01);
  EXPECT_GT(noisy.predict(500), 1400us);
}

}  // namespace
}  // namespace gleaner::collectors
