// The policy on made-up programs, with more threads and larger heaps than a test could have.
#include "tests/unit/simulator.hpp"

#include <gtest/gtest.h>

namespace gleaner::collectors::simulation {
namespace {

using namespace std::chrono_literals;
using runtime::CollectorKind;

class AtScale : public testing::TestWithParam<std::tuple<unsigned, Bytes>> {
 protected:
  const unsigned threads = std::get<0>(GetParam());
  const Bytes live = std::get<1>(GetParam());
  const Machine machine{.processors = std::max(threads, 2U)};
  /// Each thread may have an eden of this size.
  const Bytes edens = threads * 16_MiB;
};

TEST_P(AtScale, MostObjectsDieYoung) {
  Simulator simulator(CollectorKind::cms, machine, {.live = live, .threads = threads});
  const Figures figures = simulator.run(30);
  EXPECT_TRUE(simulator.policy().generational());
  EXPECT_GT(figures.cycles, 0);
  EXPECT_EQ(figures.full, 0);
  EXPECT_LE(figures.longest_pause, Goals{}.max_pause);
  EXPECT_LE(figures.paused_share(), 0.08);
  EXPECT_LE(figures.young_per_second(), 300) << "pauses must not multiply with the threads";
  EXPECT_LE(figures.peak, live * 3 / 2 + edens);
}

TEST_P(AtScale, MostObjectsSurviveAndOldPagesAreWrittenEverywhere) {
  Simulator simulator(CollectorKind::cms, machine,
                      {.live = live, .threads = threads, .survival = 0.9, .writes_per_mib = 2000});
  const Figures figures = simulator.run(10);
  EXPECT_GT(figures.cycles + figures.full, 0);
  EXPECT_LE(figures.young, (figures.cycles + figures.full) * live / 64_MiB) << "generations do not pay";
  EXPECT_LE(figures.longest_pause, 3 * Goals{}.max_pause);
  EXPECT_LE(figures.peak, 2 * live);
}

TEST_P(AtScale, WithoutWriteTracking) {
  const Figures figures =
      Simulator(CollectorKind::cms, {machine.processors, false}, {.live = live, .threads = threads}).run(10);
  EXPECT_GT(figures.snapshots, 0);
  EXPECT_EQ(figures.full, 0) << "the pacer keeps the threads from outrunning the marker";
  EXPECT_LE(figures.longest_pause, Goals{}.max_pause);
  EXPECT_LE(in_ns(figures.waited) / in_ns(figures.elapsed), 0.25);
  EXPECT_LE(figures.peak, 2 * live);
}

TEST_P(AtScale, RescansStandInForWriteTracking) {
  const Figures figures =
      Simulator(CollectorKind::cms, {machine.processors, false, 0.03}, {.live = live, .threads = threads}).run(10);
  EXPECT_GT(figures.young, 4 * figures.snapshots);
  EXPECT_EQ(figures.full, 0);
  EXPECT_LE(in_ns(figures.longest_pause), 2 * tuning::kForkNsPerByte * in_bytes(live));
  EXPECT_LE(figures.peak, live * 5 / 2);
}

INSTANTIATE_TEST_SUITE_P(Simulator, AtScale,
                         testing::Combine(testing::Values(1U, 16U, 64U), testing::Values(2_GiB, 16_GiB, 256_GiB)));

TEST(Simulator, RescansAreLeftOutWhereTheyDoNotPay) {
  const auto run = [](double rescan_ns_per_byte, const Program& program) {
    return Simulator(CollectorKind::cms, {2, false, rescan_ns_per_byte}, program).run(20);
  };
  EXPECT_GT(run(0.03, {}).young, 0);
  EXPECT_EQ(run(0.03, {.live = 8_MiB}).young, 0) << "a full pause meets the goal";
  EXPECT_EQ(run(0.3, {}).young, 0) << "a fork is far shorter";
  const Figures surviving = run(0.03, {.survival = 0.9});
  EXPECT_LE(surviving.young, surviving.snapshots) << "one trial after each cycle at most";
}

TEST(Simulator, ALargeFixedCostMakesCollectionsRarer) {
  for (const bool tracks_writes : {true, false}) {
    for (const Duration cost : {2ms, 20ms, 200ms}) {
      const Figures figures =
          Simulator(CollectorKind::cms, {2, tracks_writes}, {.live = 16_MiB, .root_cost = cost}).run(20);
      EXPECT_GT(figures.paused, Duration{});
      EXPECT_LE(figures.paused_share(), 0.25) << to_milliseconds(cost) << " ms";
    }
  }
}

TEST(Simulator, GenerationsComeBackWhenTheProgramChangesItsHabits) {
  Simulator simulator(CollectorKind::cms, {}, {.survival = 0.9, .writes_per_mib = 2000});
  EXPECT_LT(simulator.run(5).young_per_second(), 10);
  simulator.program() = {};
  EXPECT_GT(simulator.run(20).young_per_second(), 100);
}

TEST(Simulator, TheParallelCollectorMeetsItsTimeRatio) {
  for (const unsigned ratio : {9U, 99U}) {
    const Goals goals{.max_pause = 1s, .time_ratio = ratio};
    const Figures figures = Simulator(CollectorKind::parallel, {8}, {.threads = 8, .survival = 0.002}, goals).run(200);
    EXPECT_GT(figures.young, 0);
    EXPECT_LE(figures.paused_share(), 1.5 / (1 + ratio));
  }
}

}  // namespace
}  // namespace gleaner::collectors::simulation
