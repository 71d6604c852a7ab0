// Weak maps, and weak references as keys.
#include <ctime>
#include <deque>
#include <unordered_set>

#include "tests/api/common.hpp"

namespace gleaner::test {
namespace {

/// Processor time for each key.
double cost_of_elements_as_keys(long count) {
  long* keys = gc_new_array<long>(count);
  weak_map<long, long> map;
  const std::clock_t start = std::clock();
  for (long i = 0; i < count; ++i) map.set(&keys[i], gc_new<long>(i));
  for (long i = 0; i < count; ++i) EXPECT_EQ(*map.get(&keys[i]), i);
  for (long i = 0; i < count; ++i) EXPECT_TRUE(map.erase(&keys[i]));
  return static_cast<double>(std::clock() - start) / static_cast<double>(count);
}

TEST(Scale, AWeakMapIsNotQuadraticInTheElementsOfOneArray) {
  // A list would make each key a hundred times as dear.
  EXPECT_LT(cost_of_elements_as_keys(200'000), 25 * cost_of_elements_as_keys(2000));
}

TEST(References, EntriesOfOneObjectStayApart) {
  constexpr long kKeys = 100;
  std::deque<weak_map<long, long>> maps(40);
  const auto value_for = [](std::size_t map, long key) { return static_cast<long>(map) * kKeys + key; };
  leaving_no_trace([&] {
    long* keys = gc_new_array<long>(kKeys);
    for (std::size_t map = 0; map < maps.size(); ++map) {
      for (long key = 0; key < kKeys; ++key) maps[map].set(&keys[key], gc_new<long>(value_for(map, key)));
    }
    maps[0].clear();
    for (long key = 0; key < kKeys; key += 2) EXPECT_TRUE(maps[1].erase(&keys[key]));
    collect_fully();
    make_garbage(1_MiB);
    for (std::size_t map = 0; map < maps.size(); ++map) {
      for (long key = 0; key < kKeys; ++key) {
        const long* found = maps[map].get(&keys[key]);
        const bool erased = map == 0 || (map == 1 && key % 2 == 0);
        ASSERT_EQ(found != nullptr ? *found : -1, erased ? -1 : value_for(map, key));
      }
    }
  });
  collect_fully();
  for (const weak_map<long, long>& map : maps) EXPECT_TRUE(map.empty());
}

TEST(References, IterationVisitsTheLiveEntriesWhileTheMapChanges) {
  static long lasting = -1;
  weak_map<long, long> map;
  std::vector<long*> kept;
  leaving_no_trace([&] {
    for (long i = 0; i < 3000; ++i) {
      long* key = gc_new<long>(i);
      map.set(key, gc_new<long>(-i));
      if (i % 3 == 0) kept.push_back(key);
    }
  });
  map.set(&lasting, nullptr);
  EXPECT_TRUE(map.contains(&lasting));
  collect_and_reuse();
  std::size_t visited = 0;
  for (const auto& [key, value] : map) {
    EXPECT_TRUE(key == &lasting ? value == nullptr : *key % 3 == 0 && *value == -*key);
    EXPECT_TRUE(map.erase(key));
    map.set(gc_new<long>(1), nullptr);
    if (++visited == 500) collect_and_reuse();
  }
  EXPECT_EQ(visited, kept.size() + 1);
  EXPECT_FALSE(map.contains(kept[0]));
  map.clear();
  EXPECT_EQ(map.begin(), map.end());
}

TEST(References, RacingThreadsShareAWeakMap) {
  weak_map<Link, Link> map;
  const std::uint64_t goal = collections() + 6;
  std::array<std::jthread, 3> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      std::array<Link*, 256> keys{};
      for (std::size_t turn = 0; collections() < goal; ++turn) {
        Link*& key = keys[turn % keys.size()];
        ASSERT_TRUE(key == nullptr || is_whole(map.get(key), 3));
        if (key != nullptr && turn % 3 == 0) map.erase(key);
        map.set(key = gc_new<Link>(), make_list(3));
        if (turn % 4096 != 0) continue;
        for (const auto& entry : map) ASSERT_TRUE(is_whole(entry.second, 3));
      }
    });
  }
}

struct FirstBase {
  long first = 1;
};
struct SecondBase {
  long second = 2;
};
struct SharedBase {
  long shared = 3;
};
struct ManyBases : FirstBase, SecondBase, virtual SharedBase {};

TEST(References, WeakConvertsToBasesAndKeepsItsIdentityWhenCleared) {
  weak<ManyBases> whole, another;
  weak<const SecondBase> base;
  std::unordered_set<weak<ManyBases>> set;
  leaving_no_trace([&] {
    auto* object = gc_new<ManyBases>();
    base = whole = object;
    another = gc_new<ManyBases>();
    set = {whole, another, object};
    EXPECT_EQ(base.get()->second, 2);
    EXPECT_EQ(weak<SharedBase>(whole).get()->shared, 3);
    EXPECT_TRUE(base == weak<const SecondBase>(object));
  });
  const std::size_t hash = whole.hash();
  collect_and_reuse();
  EXPECT_FALSE(whole || base || another || weak<SecondBase>(whole) || weak<SharedBase>(whole));
  EXPECT_TRUE(whole == base && whole != another && whole != weak<ManyBases>());
  EXPECT_NE(whole < another, another < whole);
  EXPECT_EQ(std::hash<weak<ManyBases>>()(whole), hash);
  EXPECT_EQ(set.size(), 2U);
  EXPECT_EQ(set.erase(whole), 1U);
  EXPECT_TRUE(weak<SecondBase>(weak<ManyBases>()) == weak<SecondBase>());
}

}  // namespace
}  // namespace gleaner::test
