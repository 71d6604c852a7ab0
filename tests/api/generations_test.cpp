// Young collections, ageing and concurrent cycles, as a program sees them.
#include <random>

#include "tests/api/common.hpp"
#include "tests/support/kernel.hpp"

namespace gleaner::test {
namespace {

class Generations : public testing::Test {
 protected:
  void SetUp() override {
    if (!kernel_tracks_writes()) GTEST_SKIP() << "this kernel or container does not allow write tracking";
  }

  /// Fixed sizes, and room enough that no whole-heap collection is due.
  static bool passes_with(const std::string& options) {
    return passes_alone("adaptive=off,young_size=2m,min_heap=64m," + options);
  }
  static void collect_young(unsigned count = 1) { provoke(&statistics::young_collections, count); }

  /// Whether young collections alone reclaim an object of `size` that has survived `survivals` of them.
  static bool dies_young(Bytes size, unsigned survivals) {
    static std::atomic<void*> root = nullptr;
    collect_young();
    const statistics before = stats();
    weak<void> watcher;
    leaving_no_trace([&] { watcher = root = gc_new_array<std::uint64_t>(size / 8); });
    collect_young(survivals);
    root = nullptr;
    collect_young(2);
    EXPECT_EQ(stats().full_collections + stats().concurrent_cycles, before.full_collections + before.concurrent_cycles);
    bool died = false;
    leaving_no_trace([&] { died = !watcher; });
    return died;
  }
};

TEST_F(Generations, AnObjectIsPromotedAtMaxTenuring) {
  if (passes_with("max_tenuring=4")) return;
  EXPECT_TRUE(dies_young(1000, 0));
  EXPECT_TRUE(dies_young(1000, 2));
  EXPECT_FALSE(dies_young(1000, 6));
  EXPECT_GT(stats().promoted_bytes, 0U);
}

TEST_F(Generations, ATinyEdenDoesNotPutOffTheWholeHeap) {
  if (passes_alone("collector=serial,young_size=64k")) return;
  std::vector<void*> ring(20'000);
  for (std::size_t step = 0; step < 75 * ring.size(); ++step) ring[step % ring.size()] = gc_new<std::array<void*, 8>>();
  keep_alive(ring.data());
  EXPECT_GT(stats().young_collections, 100U);
  EXPECT_GT(stats().full_collections, 1U);
}

TEST_F(Generations, LargeObjectsAreBornOld) {
  if (passes_with("pretenure_size=128k")) return;
  EXPECT_TRUE(dies_young(64_KiB, 0));
  EXPECT_FALSE(dies_young(256_KiB, 0));
}

TEST_F(Generations, SurvivorsThatCrowdTheirSpaceArePromotedEarly) {
  if (passes_with("max_tenuring=15")) return;
  collect_young();
  const Bytes before = stats().promoted_bytes;
  const Link* list = make_list(1_MiB / sizeof(Link));  // A survivor space is a tenth of 2 MiB.
  collect_young(3);
  EXPECT_GT(stats().promoted_bytes - before, 768_KiB);
  EXPECT_TRUE(is_whole(list, 1_MiB / sizeof(Link)));
}

TEST_F(Generations, WhenTheOldGenerationIsFullTheWholeHeapIsCollected) {
  if (passes_alone("adaptive=off,young_size=4m,max_heap=32m,max_tenuring=0")) return;
  for (int i = 0; i < 30; ++i) ASSERT_TRUE(is_whole(make_list(6_MiB / sizeof(Link)), 6_MiB / sizeof(Link)));
  EXPECT_GT(stats().young_collections, 0U);
  EXPECT_GT(stats().full_collections + stats().concurrent_cycles, 0U);
}

void expect_old_memory_to_keep_young_objects(void (*collect_young)(unsigned count)) {
  static std::array<Link*, 1_MiB> large_root_area;
  std::vector<Link*> in_malloc(5000);
  const std::array places{&gc_new<Link>()->next, gc_new_array<Link*>(1_MiB) + 777'777, &in_malloc[4000],
                          &large_root_area[555'555]};
  std::array<int, 2> channel{};
  ASSERT_EQ(pipe(channel.data()), 0);
  collect_young(6);
  for (const bool by_kernel : {false, true}) {
    leaving_no_trace([&] {
      for (Link** place : places) {
        Link* young = make_list(100);
        if (by_kernel) {
          ASSERT_TRUE(write(channel[1], &young, sizeof young) == 8 && read(channel[0], place, sizeof young) == 8);
        } else {
          *place = young;
        }
        keep_alive(young);
      }
    });
    // No further write tells of these edges, while the lists stay young and then grow old.
    for (int age = 0; age < 6; ++age) {
      collect_young(1);
      leaving_no_trace([&] {
        for (Link** place : places) EXPECT_TRUE(is_whole(*place, 100)) << age << " " << by_kernel;
      });
    }
  }
}

TEST_F(Generations, OldMemoryOfEveryKindKeepsYoungObjects) {
  if (passes_with("max_tenuring=3")) return;
  expect_old_memory_to_keep_young_objects(collect_young);
}

/// No full pause meets this goal, and with forced collections no young one is weighed.
TEST(Untracked, OldMemoryOfEveryKindKeepsYoungObjects) {
  if (passes_alone("tracking=off,snapshots=off,max_pause=10us,collect_every=512k,max_tenuring=3")) return;
  expect_old_memory_to_keep_young_objects([](unsigned count) { provoke(&statistics::young_collections, count); });
}

TEST(Untracked, AHeapThatIsSlowToMarkGetsYoungCollections) {
  if (passes_alone("tracking=off,snapshots=off,max_pause=100us")) return;
  constexpr std::size_t kLength = 16_MiB / sizeof(Link);
  const Link* list = make_list(kLength);
  collect();
  const statistics before = stats();
  make_garbage(200_MiB);
  EXPECT_GT(stats().young_collections - before.young_collections, stats().full_collections - before.full_collections);
  EXPECT_GT(stats().reclaimed_bytes - before.reclaimed_bytes, 150_MiB);
  EXPECT_TRUE(is_whole(list, kLength));
}

TEST_F(Generations, ConcurrentCyclesKeepPointersThatMoveBehindTheMarker) {
  if (passes_alone("collector=cms,young_size=2m,max_tenuring=1")) return;
  constexpr std::size_t kLists = 50'000;
  Link** lists = gc_new_array<Link*>(kLists);
  std::generate_n(lists, kLists, [] { return make_list(16); });
  const std::uint64_t goal = stats().concurrent_cycles + 3;
  std::minstd_rand random;
  make_garbage_until([&] {
    for (int i = 0; i < 200; ++i) {
      std::swap(lists[random() % kLists]->next, lists[random() % kLists]->next);
      lists[random() % kLists] = make_list(16);
    }
    return stats().concurrent_cycles >= goal;
  });
  EXPECT_TRUE(std::all_of(lists, lists + kLists, [](const Link* list) { return is_whole(list, 16); }));
}

struct Value {
  std::size_t index;
  using gc_fields = fields<>;
};

TEST_F(Generations, WeakMapValuesThatMoveDuringACycleAreKept) {
  if (passes_alone("collector=cms,collect_every=128k")) return;
  std::vector<Link*> keys(4000);
  weak_map<Link, Value> map;
  for (std::size_t index = 0; index < keys.size(); ++index) map.set(keys[index] = make_list(1), gc_new<Value>(index));
  // The marker spends a long time on this, after it has passed the keys.
  leaving_no_trace([&] { keys.front()->next = make_list(8_MiB / sizeof(Link)); });
  const std::uint64_t goal = stats().concurrent_cycles + 10;
  for (std::size_t step = 0; stats().concurrent_cycles < goal; ++step) {
    const std::size_t index = step % keys.size();
    const Value* value = map.get(keys[index]);
    ASSERT_TRUE(value != nullptr && value->index == index);
    map.set(keys[index], gc_new<Value>(index));
    make_garbage(2_KiB);
  }
  EXPECT_GT(stats().moved_bytes, 0U);
}

TEST(Untracked, ASmallHeapIsCollectedWhole) {
  if (passes_alone("tracking=off,snapshots=off,max_pause=1s")) return;
  const Link* list = make_list(100'000);
  provoke(&statistics::full_collections, 3);
  EXPECT_EQ(stats().young_collections + stats().concurrent_cycles, 0U);
  EXPECT_TRUE(is_whole(list, 100'000));
}

}  // namespace
}  // namespace gleaner::test
