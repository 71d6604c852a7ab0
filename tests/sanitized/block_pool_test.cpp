// A block pool of the test's own, on the process's arenas.

#include "runtime/heap/block_pool.hpp"

#include <gtest/gtest.h>

#include <random>
#include <thread>
#include <vector>

#include "platform/residency.hpp"
#include "platform/x86_64/streaming.hpp"
#include "runtime/allocation/allocation.hpp"

namespace gleaner::runtime::block_pool {
namespace {

class BlockPoolTest : public testing::Test {
 protected:
  static void SetUpTestSuite() { ensure_started(); }
  void TearDown() override {
    EXPECT_EQ(own.bytes_in_use(), 0);
    EXPECT_FALSE(own.trim(0, kUnlimited));
    EXPECT_EQ(Bytes{held}, 0);
  }

  block_pool::Run take(Bytes size, Use use = Use::pointer_free) { return own.take(use, size, kBlockBytes, kUnlimited); }
  void give_back(Range run) { own.give_back({&run, 1}); }
  static void touch(Range run) {
    for (Address page = run.begin; page < run.end; page += kPageBytes) *page.as<char>() = 1;
  }

  Relaxed<Bytes> held;
  BlockPool own{pool.arenas(), held};
};

TEST_F(BlockPoolTest, ReusesResidentBlocksAndSaysThatTheyAreDirty) {
  const auto first = take(4 * kBlockBytes);
  EXPECT_TRUE(first.dirty.empty());
  const auto second = take(kBlockBytes);
  give_back(first.range);
  EXPECT_EQ(own.bytes_in_use(), kBlockBytes);
  EXPECT_EQ(Bytes{held}, 5 * kBlockBytes);

  const auto again = take(2 * kBlockBytes);
  EXPECT_EQ(again.range.begin, first.range.begin);
  EXPECT_EQ(again.dirty, again.range);
  own.give_back(std::array{again.range, second.range});
}

TEST_F(BlockPoolTest, TrimmedBlocksReadAsZero) {
  const Range kept = take(kBlockBytes).range;
  const Range run = take(8 * kBlockBytes).range;
  touch(run);
  give_back(run);
  EXPECT_TRUE(own.trim(0, 3 * kBlockBytes));
  EXPECT_EQ(Bytes{held}, 6 * kBlockBytes);

  const auto again = take(8 * kBlockBytes);
  ASSERT_EQ(again.range, run);
  EXPECT_EQ(again.dirty, Range::sized(run.begin, 5 * kBlockBytes));
  EXPECT_EQ(*(again.dirty.end - kPageBytes).as<char>(), 1);
  EXPECT_EQ(*again.dirty.end.as<char>(), 0);
  own.give_back(std::array{kept, run});
}

TEST_F(BlockPoolTest, KeepsToTheLimitAndTakesNoBatchNearIt) {
  constexpr Bytes kLimit = 20 * kBlockBytes;
  const Range batch = own.take_some(Use::scanned, 8, kLimit).range;
  EXPECT_EQ(batch.size(), 8 * kBlockBytes);
  const Range single = own.take_some(Use::scanned, 8, kLimit).range;
  EXPECT_EQ(single.size(), kBlockBytes);
  EXPECT_TRUE(own.take(Use::scanned, 12 * kBlockBytes, kBlockBytes, kLimit).range.empty());
  EXPECT_TRUE(own.take_some(Use::scanned, 8, 9 * kBlockBytes).range.empty());
  own.give_back(std::array{batch, single});
}

TEST_F(BlockPoolTest, ExtendsARunOnlyIntoUnusedBlocks) {
  const Range run = take(kBlockBytes).range;
  const Range more = own.extend(run, 3 * kBlockBytes, kUnlimited).range;
  EXPECT_EQ(more, Range::sized(run.end, 2 * kBlockBytes));
  const Range neighbour = take(kBlockBytes).range;
  EXPECT_TRUE(own.extend({run.begin, more.end}, 4 * kBlockBytes, kUnlimited).range.empty());
  own.give_back(std::array{Range{run.begin, more.end}, neighbour});
}

TEST_F(BlockPoolTest, ReusesADenseExtentAndClearsWhatItDoesNotHandOut) {
  own.expect(1_GiB);
  const Range extent = take(40_MiB).range;
  touch(extent);
  give_back(extent);
  EXPECT_EQ(Bytes{held}, 40_MiB);

  const auto smaller = take(36_MiB);
  EXPECT_EQ(smaller.range.begin, extent.begin);
  EXPECT_EQ(smaller.dirty, smaller.range);
  const auto more = own.extend(smaller.range, 40_MiB, kUnlimited);
  ASSERT_EQ(more.range.end, extent.end);
  EXPECT_TRUE(more.dirty.empty());
  EXPECT_EQ(*more.range.begin.as<char>(), 0);
  give_back(extent);
}

TEST_F(BlockPoolTest, ReleasesAnExtentThatIsSparseOrUnlikelyToBeWanted) {
  Range extent = take(40_MiB).range;
  touch(extent);
  give_back(extent);
  EXPECT_EQ(Bytes{held}, 0);
  EXPECT_FALSE(platform::is_mostly_resident(extent));

  own.expect(1_GiB);
  extent = take(40_MiB).range;
  touch(Range::sized(extent.begin, 4_MiB));
  give_back(extent);
  EXPECT_EQ(Bytes{held}, 0);
}

TEST_F(BlockPoolTest, NeverReleasesABlockThatAnotherThreadHasTaken) {
  const auto work = [&](unsigned seed) {
    std::minstd_rand random(seed);
    std::array<Range, 8> runs{};
    for (unsigned step = 0; step < 1500; ++step) {
      Range& run = runs[random() % runs.size()];
      if (!run.empty()) {
        EXPECT_EQ(run.begin.load(), run.begin.value());
        give_back(run);
      }
      const auto taken =
          step % 2 == 0 ? take((1 + random() % 5) * kBlockBytes) : own.take_some(Use::pointer_free, 4, kUnlimited);
      run = taken.range;
      if (!taken.dirty.contains(run.begin)) {
        EXPECT_EQ(run.begin.load(), 0);
      }
      *run.begin.as<Word>() = run.begin.value();
      if (step % 4 == 0) own.trim(0, 1_MiB);
    }
    own.give_back(runs);
  };
  const std::array threads{std::jthread(work, 1), std::jthread(work, 2), std::jthread(work, 3)};
}

TEST(ZeroPastCache, ClearsExactlyItsRange) {
  alignas(16) std::array<char, 256> bytes{};
  bytes.fill(1);
  platform::zero_past_cache(Range::sized(Address::of(&bytes[16]), 208));
  for (std::size_t at = 0; at < bytes.size(); ++at) EXPECT_EQ(bytes[at], at < 16 || at >= 224 ? 1 : 0) << at;
}

}  // namespace
}  // namespace gleaner::runtime::block_pool
