#include "collectors/control/protection_rests.hpp"

#include <gtest/gtest.h>

namespace gleaner::collectors {
namespace {

/// The rests in 100 steps of equal length, of which every `every`th changes protection.
int count_rests(Duration step, int every) {
  ProtectionRests rests;
  int count = 0;
  for (int i = 0; i <= 100; ++i) count += rests.before_step(Instant() + i * step, i % every == 0) != Duration{} ? 1 : 0;
  return count;
}

TEST(ProtectionRests, EachLongChangeIsFollowedByOne) {
  EXPECT_EQ(count_rests(ProtectionRests::kLongestSeries, 1), 100);
}
TEST(ProtectionRests, ShortChangesShareOne) { EXPECT_EQ(count_rests(ProtectionRests::kLongestSeries / 10, 1), 10); }
TEST(ProtectionRests, OtherWorkServesAsOne) { EXPECT_EQ(count_rests(ProtectionRests::kLongestSeries, 2), 0); }

}  // namespace
}  // namespace gleaner::collectors
