#include "collectors/policy/policy.hpp"

#include <gtest/gtest.h>

#include "collectors/policy/predictor.hpp"

namespace gleaner::collectors {
namespace {

using namespace std::chrono_literals;

WholeSample whole_with(Bytes live, Bytes freed = 1_GiB) {
  WholeSample sample{};
  sample.live = live;
  sample.freed = freed;
  sample.marking = Duration(live / 4);
  sample.running = 10s;
  return sample;
}

/// A full eden, of which `survivors` live on.
YoungSample young_with(const Policy& policy, Duration pause, Bytes survivors, std::size_t pages = 0) {
  return {pause, 5ms, policy.eden() - survivors, pages, {survivors}};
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

TEST(Policy, YoungSizeIsSplitByTheSurvivorRatio) {
  const Policy policy({.young_size = 100_MiB});
  EXPECT_EQ(policy.eden(), 80_MiB);
  EXPECT_EQ(policy.survivor_space(), 10_MiB);
}

TEST(Policy, PromotesEarlierWhenOneAgeFillsHalfTheSurvivorSpace) {
  Policy policy({.young_size = 100_MiB, .adaptive = false});
  policy.after_young({1ms, 5ms, 0, 0, {1_MiB, 1_MiB, 1_MiB}});
  EXPECT_EQ(policy.tenuring_age(), 15);
  policy.after_young({1ms, 5ms, 0, 0, {0, 0, 6_MiB}});
  EXPECT_EQ(policy.tenuring_age(), 4);
}

TEST(Policy, EdenGrowsForTheTimeRatioAndShrinksForThePauseGoal) {
  for (const bool adaptive : {true, false}) {
    Policy policy({.young_size = 10_MiB, .adaptive = adaptive, .throughput = true});
    for (int i = 0; i < 4; ++i) policy.after_young(young_with(policy, 1ms, 0));
    const Bytes grown = policy.eden();
    EXPECT_EQ(grown > 8_MiB, adaptive);
    policy.after_young(young_with(policy, 20ms, 2_MiB));
    EXPECT_EQ(policy.eden(), grown) << "one long pause may be noise";
    policy.after_young(young_with(policy, 20ms, 2_MiB));
    EXPECT_EQ(policy.eden() < grown, adaptive);
  }
}

TEST(Policy, BacksOffWhereGenerationsLoseAndTriesAgainLessOften) {
  for (const bool scattered_writes : {false, true}) {
    Policy policy(Goals{});
    policy.after_whole(whole_with(100_MiB));
    const auto lose_and_wait = [&] {
      for (int i = 0; i < 5 && policy.generational(); ++i) {
        policy.after_young(scattered_writes ? young_with(policy, 1ms, 0, policy.eden() / 1_KiB)
                                            : young_with(policy, 1ms, policy.eden()));
      }
      EXPECT_FALSE(policy.generational());
      int collections = 1;
      for (; !policy.try_generations(false); ++collections) policy.after_whole(whole_with(100_MiB));
      return collections;
    };
    const int first = lose_and_wait();
    EXPECT_GT(lose_and_wait(), first);
  }
}

TEST(Policy, KeepsGenerationsWhereMostDieYoung) {
  Policy policy(Goals{});
  for (int i = 0; i < 100; ++i) policy.after_young(young_with(policy, i % 10 == 0 ? 30ms : 500us, 64_KiB));
  EXPECT_TRUE(policy.generational());
}

TEST(Policy, SlowsAllocatorsGently) {
  Policy policy(Goals{});
  policy.after_whole(whole_with(400_MiB));
  EXPECT_EQ(policy.delay(policy.heap_goal(), 64_KiB), 0ns);
  EXPECT_LT(policy.delay(policy.heap_goal() + 1_MiB, 64_KiB), policy.delay(policy.heap_goal() + 20_MiB, 64_KiB));
  EXPECT_LT(policy.delay(policy.failure_line(), 1_GiB), policy.goals().max_pause);
}

TEST(Policy, TradesPausesForSpeedOnlyOnSmallHeapsAndUnasked) {
  const auto avoids_cycles = [](Bytes live, std::size_t faults, bool strict) {
    Policy policy({.strict_pauses = strict});
    policy.give_up_generations();
    WholeSample cycle = whole_with(live);
    cycle.marking = 10ms;
    cycle.first_marked = live;
    cycle.faults = faults;
    for (int i = 0; i < 4; ++i) policy.after_whole(cycle);
    return policy.avoids_cycles();
  };
  EXPECT_TRUE(avoids_cycles(100_MiB, 10'000, false));
  EXPECT_FALSE(avoids_cycles(100_MiB, 100, false));
  EXPECT_FALSE(avoids_cycles(100_MiB, 10'000, true));
  EXPECT_FALSE(avoids_cycles(500_MiB, 10'000, false));
}

TEST(Policy, KeepsCyclesForListsThatNoPauseCouldShare) {
  for (const bool narrow : {false, true}) {
    Policy policy(Goals{});
    policy.give_up_generations();
    WholeSample cycle = whole_with(100_MiB);
    cycle.marking = 4ms;
    cycle.first_marked = cycle.live;
    cycle.faults = 2000;
    cycle.narrow = narrow;
    for (int i = 0; i < 20; ++i) policy.after_whole(cycle);
    EXPECT_EQ(policy.avoids_cycles(), !narrow);
  }
}

TEST(Policy, StopsCyclesThatTheProgramKeepsOutrunningUntilGenerationsPay) {
  Policy policy(Goals{});
  for (int i = 0; i < 2; ++i) {
    EXPECT_FALSE(policy.avoids_cycles());
    policy.note_costly_cycle(true);
    policy.after_whole(whole_with(16_MiB));
  }
  EXPECT_TRUE(policy.avoids_cycles());
  for (int i = 0; i < 20; ++i) policy.after_young(young_with(policy, 500us, 64_KiB));
  EXPECT_FALSE(policy.avoids_cycles());
}

TEST(Policy, SpendsBoundedMemoryWhilePausesTakeMuchOfTheTime) {
  const auto goal_with = [](Bytes live, Duration running) {
    Policy policy(Goals{});
    WholeSample full = whole_with(live, live);
    full.pause = 20ms;
    full.running = running;
    for (int i = 0; i < 20; ++i) policy.after_whole(full);
    return policy.heap_goal();
  };
  EXPECT_LE(goal_with(50_MiB, 10s), 90_MiB);
  EXPECT_GE(goal_with(50_MiB, 40ms), 150_MiB);
  EXPECT_LE(goal_with(50_MiB, 21ms), 50_MiB + 128_MiB);
  EXPECT_LE(goal_with(1_GiB, 21ms), 1_GiB * 7 / 4);
}

TEST(Policy, FillsDenserBlocksOnceTheirHolesWasteMuch) {
  Policy policy(Goals{});
  policy.after_whole(whole_with(100_MiB));
  for (const bool scanned : {false, true}) {
    EXPECT_LT(policy.fill_limit(scanned, policy.heap_goal()), 6);
    EXPECT_EQ(policy.fill_limit(scanned, 2 * policy.heap_goal()), 7);
  }
}

TEST(Policy, LooksForLeaksLessOftenWhileThereAreNone) {
  Policy policy({.leaks_only = true});
  policy.after_whole(whole_with(100_MiB));
  const Bytes leaking = policy.heap_goal();
  policy.after_whole(whole_with(100_MiB, 0));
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
