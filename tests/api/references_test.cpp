// weak, soft, when_reclaimed and weak_map.
#include <random>

#include "tests/api/common.hpp"

namespace gleaner::test {
namespace {

TEST(References, WeakOnesWorkInAnyMemory) {
  static std::atomic<Link*> target = nullptr;
  static weak<Link> in_static;
  weak<Link> on_stack;
  const auto in_malloc = std::make_unique<weak<Link>>();
  const std::array places{&in_static, &on_stack, in_malloc.get(), gc_new<weak<Link>>()};
  EXPECT_EQ(on_stack.get(), nullptr);
  leaving_no_trace([&] {
    const weak<Link> original = target = make_list(3);
    for (weak<Link>* place : places) *place = original;
  });
  collect_and_reuse();
  leaving_no_trace([&] {
    for (const weak<Link>* place : places) EXPECT_EQ(place->get(), target);
  });
  target = nullptr;
  collect_and_reuse();
  const weak<Link> newcomer = make_list(1);  // May take over the slot and the table's entry.
  for (const weak<Link>* place : places) EXPECT_EQ(place->get(), nullptr);
  keep_alive(&newcomer);
}

TEST(References, WeakOnesFollowInteriorPointersGlobalsAndDelete) {
  static int global = 0;
  Link* link = make_list(1);
  const weak<std::uint64_t> inner = &link->value;
  const weak<int> outside = &global;
  collect_and_reuse();
  EXPECT_EQ(inner.get(), &link->value);
  EXPECT_EQ(outside.get(), &global);
  gc_delete(link);
  EXPECT_EQ(inner.get(), nullptr);
}

TEST(References, WeakOnesClearBeforeTheDestructorRuns) {
  static std::atomic<int> cleared;
  struct SelfAware {
    weak<SelfAware> self = this;
    ~SelfAware() { cleared += self ? 0 : 1; }
  };
  leaving_no_trace([] { gc_new<SelfAware>(); });
  collect_fully();
  EXPECT_EQ(cleared.exchange(0), 1);
}

TEST(References, GetRacingWithCollectionsGivesWholeObjectsOrNull) {
  if (passes_alone("collect_every=256k,max_tenuring=1")) return;
  constexpr std::size_t kCount = 2000;
  std::vector<weak<Link>> watchers(kCount);
  Link** rescued = gc_new_array<Link*>(kCount);
  const std::jthread other([](const std::stop_token& stop) {
    while (!stop.stop_requested()) make_garbage(64_KiB);
  });
  std::minstd_rand random;
  int found = 0;
  int lost = 0;
  for (const std::uint64_t goal = collections() + 60; collections() < goal || found < 100 || lost < 2 * int{kCount};) {
    const std::size_t index = random() % kCount;
    ASSERT_TRUE(rescued[index] == nullptr || is_whole(rescued[index], 8));
    Link* list = watchers[index].get();
    ++(list != nullptr ? found : lost);
    rescued[index] = random() % 2 == 0 ? list : nullptr;
    if (list == nullptr) watchers[index] = make_list(8);
  }
}

TEST(References, SoftOnesSurviveUntilMemoryIsShort) {
  if (passes_alone("max_heap=64m")) return;
  std::vector<soft<char>> cache(24);
  const auto count_cached = [&] {
    std::ptrdiff_t count = 0;
    leaving_no_trace(
        [&] { count = std::count_if(cache.begin(), cache.end(), [](auto entry) { return entry.get(); }); });
    return count;
  };
  leaving_no_trace([&] { std::generate(cache.begin(), cache.end(), [] { return gc_new_array<char>(512_KiB); }); });
  Link* held = make_list(5);
  const soft<Link> to_held = held;
  collect_and_reuse();
  EXPECT_EQ(count_cached(), 24);
  leaving_no_trace([] {
    std::array<char*, 100> hoard{};
    EXPECT_THROW(std::generate(hoard.begin(), hoard.end(), [] { return gc_new_array<char>(1_MiB); }), std::bad_alloc);
    keep_alive(&hoard);
  });
  EXPECT_EQ(count_cached(), 0);
  EXPECT_EQ(to_held.get(), held);
}

TEST(References, WhenReclaimedActsOnceAfterTheDestructor) {
  static Counted* volatile target = nullptr;
  std::atomic<int>& destroyed = new_counter();
  std::atomic<int>& acted = new_counter();
  leaving_no_trace([&] {
    target = gc_new<Counted>(destroyed);
    for (int i = 0; i < 2; ++i) {
      when_reclaimed(target, [&acted, &destroyed, list = make_list(20)] {
        acted += destroyed == 1 && is_whole(list, 20) ? 1 : 100;
      });
    }
  });
  collect_and_reuse();
  EXPECT_EQ(acted, 0);
  target = nullptr;
  for (int i = 0; i < 3; ++i) collect_and_reuse();
  EXPECT_EQ(acted, 2);
}

TEST(References, WeakMapSetsGetsAndErases) {
  static Link global_key;
  weak_map<Link, Link> map;
  Link* key = make_list(1);
  leaving_no_trace([&] {
    map.set(key, make_list(2));
    map.set(key, make_list(3));
    map.set(&global_key, make_list(4));
  });
  collect_and_reuse();
  EXPECT_EQ(map.size(), 2U);
  EXPECT_TRUE(is_whole(map.get(key), 3));
  EXPECT_TRUE(is_whole(map.get(&global_key), 4));
  EXPECT_TRUE(map.erase(key));
  EXPECT_FALSE(map.erase(key));
  EXPECT_EQ(map.get(key), nullptr);
  EXPECT_EQ(map.size(), 1U);
}

TEST(References, WeakMapKeepsAChainOfEntriesOnlyThroughItsFirstKey) {
  static std::atomic<Link*> first = nullptr;
  auto* map = gc_new<weak_map<Link, Link>>();
  leaving_no_trace([&] {
    Link* key = first = gc_new<Link>();
    for (int i = 0; i < 1000; ++i) {
      Link* value = gc_new<Link>(key, i);  // It points back at its key, and is the next key.
      map->set(key, value);
      key = value;
    }
  });
  collect_and_reuse();
  EXPECT_EQ(map->size(), 1000U);
  leaving_no_trace([&] {
    Link* key = first;
    for (std::uint64_t i = 0; i < 1000; ++i) ASSERT_EQ((key = map->get(key))->value, i);
  });
  first = nullptr;
  collect_fully();
  EXPECT_EQ(map->size(), 0U);
}

TEST(References, ADeadWeakMapLetsGoOfItsValues) {
  std::atomic<int>& destroyed = new_counter();
  Link* key = make_list(1);
  leaving_no_trace([&] { gc_new<weak_map<Link, Counted>>()->set(key, gc_new<Counted>(destroyed)); });
  collect_fully();
  collect_fully();
  EXPECT_EQ(destroyed, 1);
  keep_alive(key);
}

TEST(References, AllKindsAreRightWithoutACallToCollect) {
  if (passes_alone("young_size=2m")) return;
  static std::atomic<Link*> kept = nullptr;
  std::atomic<int>& acted = new_counter();
  weak_map<Link, Link> map;
  weak<Link> to_kept;
  weak<Link> to_dropped;
  soft<Link> cached;
  leaving_no_trace([&] {
    Link* dropped = make_list(1);
    to_kept = kept = make_list(2);
    to_dropped = dropped;
    cached = make_list(3);
    map.set(kept, make_list(4));
    map.set(dropped, make_list(5));
    when_reclaimed(dropped, [&acted] { ++acted; });
    when_reclaimed(kept, [&acted] { acted += 100; });
  });
  make_garbage_until([&, goal = collections() + 4] { return acted > 0 && collections() >= goal; });
  EXPECT_EQ(acted, 1);
  EXPECT_EQ(to_dropped.get(), nullptr);
  EXPECT_EQ(to_kept.get(), kept);
  EXPECT_TRUE(is_whole(cached.get(), 3));
  EXPECT_TRUE(is_whole(map.get(kept), 4));
  EXPECT_EQ(map.size(), 1U);
}

}  // namespace
}  // namespace gleaner::test
