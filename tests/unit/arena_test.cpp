// The jemalloc arenas. Their ranges stay inaccessible here, so any touch of a page would crash.
#include "platform/arena.hpp"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <thread>

#include "platform/pages.hpp"

namespace gleaner::platform {
namespace {

class ArenaTest : public testing::Test {
 protected:
  void SetUp() override {
    committed = range.begin;
    commit_limit = range.end;
    ASSERT_TRUE(arena.create(range, [](Range more) {
      EXPECT_EQ(more.begin, committed);
      if (more.end > commit_limit) return false;
      committed = more.end;
      return true;
    }));
  }

  static inline Address committed, commit_limit;
  Range range = reserve(4_GiB, kHugePageBytes);
  Arena arena;
};

TEST_F(ArenaTest, FillsTheRangeUpwardsAndCoalescesIt) {
  std::vector<Address> chunks;
  while (const Address chunk = arena.allocate(32_MiB, 32_KiB)) chunks.push_back(chunk);
  EXPECT_GE(chunks.size(), 126U);
  EXPECT_EQ(chunks.front(), range.begin);
  EXPECT_TRUE(std::is_sorted(chunks.begin(), chunks.end()));
  arena.free(chunks[90]);
  arena.free(chunks[7]);
  EXPECT_EQ(arena.allocate(16_MiB, 32_KiB), chunks[7]);
  chunks.erase(chunks.begin() + 90);
  for (const Address chunk : chunks) arena.free(chunk);
  EXPECT_EQ(arena.allocate(3_GiB, 32_KiB), range.begin);
}

TEST_F(ArenaTest, GrowsInPlaceUntilItMeetsANeighbour) {
  const Address block = arena.allocate(1_MiB, 32_KiB);
  ASSERT_TRUE(arena.resize(block, 100_MiB));
  EXPECT_GE(committed, block + 100_MiB);
  ASSERT_TRUE(arena.allocate(1_MiB, 32_KiB));
  EXPECT_FALSE(arena.resize(block, 200_MiB));
  EXPECT_EQ(arena.usable_size(block), 112_MiB);
}

TEST_F(ArenaTest, CarriesOnAfterARefusal) {
  commit_limit = range.begin + 8_MiB;
  EXPECT_FALSE(arena.allocate(~Bytes{0}, 32_KiB));
  EXPECT_FALSE(arena.allocate(16_MiB, 32_KiB));
  const Address block = arena.allocate(4_MiB, 32_KiB);
  EXPECT_EQ(block, range.begin);
  EXPECT_FALSE(arena.resize(block, 16_MiB));
  EXPECT_EQ(arena.usable_size(block), 4_MiB);
}

TEST_F(ArenaTest, BlocksFromPassingThreadsNeverOverlap) {
  std::mt19937_64 random(1);
  std::map<Address, Address> blocks;
  const auto step = [&] {
    const auto some = blocks.lower_bound(range.begin + random() % 1_GiB);
    const Bytes size = 1_MiB + random() % 40_MiB;
    const Bytes alignment = 32_KiB << random() % 8;
    if (some == blocks.end() || blocks.size() < 30) {
      const Address block = arena.allocate(size, alignment);
      ASSERT_TRUE(block && block == block.down(alignment) && arena.usable_size(block) >= size);
      ASSERT_TRUE(blocks.emplace(block, block + arena.usable_size(block)).second);
    } else if (random() % 4 != 0) {
      arena.free(some->first);
      blocks.erase(some);
    } else if (arena.resize(some->first, size)) {
      some->second = some->first + arena.usable_size(some->first);
    }
    Address last = range.begin;
    for (const auto& [begin, end] : blocks) ASSERT_LE(std::exchange(last, end), begin);
    ASSERT_LE(last, committed);
  };
  for (int round = 0; round < 100; ++round) {
    std::thread([&] {
      for (int i = 0; i < 100; ++i) step();
    }).join();
  }
}

}  // namespace
}  // namespace gleaner::platform
