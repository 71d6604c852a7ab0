// gleaner stress passes under each collector, and fails where a fault is planted.
#include "tests/command/command.hpp"

namespace gleaner::test {
namespace {

Outcome stress(const std::string& options) {
  return run({"GLEANER_OPTIONS=" + options, GLEANER_COMMAND, "stress", "--seconds", "1.5", "--threads", "4", "--seed",
              "7", "--objects", "10000", "--all"});
}

class StressPasses : public testing::TestWithParam<const char*> {};

TEST_P(StressPasses, WithEveryDisturbance) {
  const Outcome outcome = stress(GetParam());
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.out, HasSubstr("PASSED"));
}

INSTANTIATE_TEST_SUITE_P(Options, StressPasses,
                         testing::Values("collector=serial,verify=on,young_size=2m",
                                         "collector=parnew,verify=on,young_size=2m,destructors=manual",
                                         "collector=parallel,verify=on,fault=evacuation",
                                         "collector=cms,verify=on,young_size=2m,max_tenuring=1",
                                         "collector=g1,verify=on,young_size=2m,max_tenuring=1",
                                         "collector=g1,verify=on,tracking=off",
                                         "collector=cms,verify=on,tracking=off,max_pause=10us"));

TEST(Stress, CatchesAMissedRoot) {
  const Outcome outcome = stress("fault=missed_root");
  expect_refused(outcome, 1, "To replay: GLEANER_OPTIONS='fault=missed_root' gleaner stress --seed 7 ");
  EXPECT_THAT(outcome.err, testing::ContainsRegex("FAILED: .*(lost|changed|crashed|overwritten)"));
}

TEST(Stress, TheVerifierCatchesAMissedPin) {
  const Outcome outcome = stress("fault=missed_pin,verify=on,collector=g1,young_size=2m");
  EXPECT_NE(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("verify: a word still points at where an object was"));
}

TEST(Stress, CatchesAMissedSweep) {
  const Outcome outcome = stress("fault=missed_sweep");
  EXPECT_EQ(outcome.status, 1) << outcome;
  EXPECT_THAT(outcome.err, testing::ContainsRegex("FAILED: (garbage stays|memory trends upward)"));
}

Outcome stress_swapping(const std::string& options) {
  return run({"GLEANER_OPTIONS=" + options, GLEANER_COMMAND, "stress", "--swap", "--seconds", "4", "--threads", "4"});
}

TEST(StressSwapping, LosesNoWrite) {
  const Outcome outcome = stress_swapping("");
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.out, HasSubstr("PASSED: hidden blocks were swapped out"));
}

TEST(StressSwapping, LosesNoWriteWhenTheDiskFills) {
  const Outcome outcome = stress_swapping("fault=full_disk");
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("No space left on device"));
}

TEST(StressSwapping, CatchesALostWrite) {
  const Outcome outcome = stress_swapping("fault=lost_write");
  EXPECT_EQ(outcome.status, 1) << outcome;
  // The fault spares no block, so the first write to be lost may be one of the stress program's own pointers.
  EXPECT_THAT(outcome.err,
              testing::AnyOf(HasSubstr("FAILED: a write was lost"), HasSubstr("FAILED: the test crashed")));
}

}  // namespace
}  // namespace gleaner::test
