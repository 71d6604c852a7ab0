// gc_new, arrays, gc_delete, collected, allocator, pointer_free, keep_alive and stats.
#include <map>
#include <numeric>

#include "tests/api/common.hpp"

namespace gleaner::test {
struct Opaque {
  Counted* unseen;
};
}  // namespace gleaner::test

template <>
struct gleaner::pointer_free<gleaner::test::Opaque> : std::true_type {};

namespace gleaner::test {
namespace {

TEST(Allocation, ConstructsAggregatesAndForwardsArguments) {
  struct Record {
    std::string name;
    std::unique_ptr<int> number;
  };
  const Record* record = gc_new<Record>(std::string(40, 'x'), std::make_unique<int>(7));
  const auto* text = gc_new<const std::string>(3, 'y');
  collect_and_reuse();
  EXPECT_EQ(record->name, std::string(40, 'x'));
  EXPECT_EQ(*record->number, 7);
  EXPECT_EQ(*text, "yyy");
  EXPECT_EQ(*gc_new<int>(), 0);
}

template <class T>
void expect_fresh_arrays() {
  for (int round = 0; round < 2; ++round) {
    for (std::size_t count = 0; count * sizeof(T) < 4_MiB; count += 1 + count / 2) {
      T* array = gc_new_array<T>(count);
      ASSERT_EQ(std::count(array, array + count, T{}), count);
      keep_alive(std::memset(array, 0x7f, count * sizeof(T)));
    }
    collect_fully();
  }
}

TEST(Allocation, ArraysAreValueInitialisedInReusedMemory) {
  expect_fresh_arrays<char>();
  expect_fresh_arrays<double>();
  expect_fresh_arrays<std::uint64_t>();
  struct Preset {
    int value = 42;
  };
  EXPECT_EQ(gc_new_array<Preset>(100)[99].value, 42);
}

TEST(Allocation, ImpossibleSizesThrow) {
  EXPECT_THROW(gc_new_array<Link>(SIZE_MAX / 8), std::bad_alloc);
  EXPECT_THROW(gc_new_array<char>(std::size_t{1} << 46), std::bad_alloc);
  EXPECT_THROW(keep_alive(allocator<Link>().allocate(SIZE_MAX)), std::bad_alloc);
}

template <std::size_t Alignment>
void expect_aligned() {
  struct alignas(Alignment) Aligned {
    char byte;
  };
  struct alignas(Alignment) Derived : collected {};
  for (std::size_t count = 1; count < 20; ++count) {
    const void* objects[] = {gc_new<Aligned>(), gc_new_array<Aligned>(count), new Derived, new Derived[count],
                             allocator<Aligned>().allocate(count)};
    for (const void* volatile object : objects) ASSERT_EQ(Address::of(object).value() % Alignment, 0U) << Alignment;
  }
}

TEST(Allocation, HonoursOverAlignment) {
  expect_aligned<16>();
  expect_aligned<64>();
  expect_aligned<4096>();
  expect_aligned<65536>();
}

TEST(Allocation, InteriorAndEndPointersKeepArraysOfEverySize) {
  static Counted** volatile inside = nullptr;
  for (const std::size_t count : {2UL, 8UL, 256UL, 2048UL, 4096UL, 1_MiB}) {
    for (const std::size_t index : {count / 2, count}) {
      SCOPED_TRACE(testing::Message() << index << " of " << count);
      expect_held_between(
          [=](Counted* object) {
            auto** array = gc_new_array<Counted*>(count);
            array[0] = object;
            inside = array + index;
          },
          [=] { return *(std::exchange(inside, nullptr) - index); });
    }
  }
}

TEST(Allocation, LargeObjectsAreScannedToTheirEnd) {
  using Large = std::array<Counted*, 3_MiB / sizeof(void*)>;
  Large* large = gc_new<Large>();
  expect_held_between([=](Counted* object) { large->back() = object; },
                      [=] { return std::exchange(large->back(), nullptr); });
  keep_alive(large);
}

template <class Element>
void expect_scanned(std::size_t offset) {
  void* place = gc_new_array<Element>(64) + offset;
  expect_held_between([=](Counted* object) { Address::of(place).store(Address::of(object).value()); },
                      [=] {
                        const Address object(Address::of(place).load());
                        Address::of(place).store(0);
                        return object.as<Counted>();
                      });
  keep_alive(place);
}

TEST(Allocation, BytesAndWideIntegersCanHoldPointers) {
  expect_scanned<std::byte>(8);
  expect_scanned<unsigned char>(3);
  expect_scanned<std::uintptr_t>(5);
}

TEST(Allocation, PointerFreeObjectsAreNotScanned) {
  std::atomic<int>& destroyed = new_counter();
  auto* opaque = gc_new<Opaque>();
  char* text = gc_new_array<char>(64);
  leaving_no_trace([&] {
    opaque->unseen = gc_new<Counted>(destroyed);
    Address::of(text).store(Address::of(gc_new<Counted>(destroyed)).value());
  });
  collect_fully();
  EXPECT_EQ(destroyed, 2);
  keep_alive(opaque);
  keep_alive(text);
}

TEST(Allocation, DeleteDestroysAtOnceAndOnlyOnce) {
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] {
    gc_delete(nullptr);
    gc_delete(gc_new<Counted>(destroyed));
    EXPECT_EQ(destroyed, 1);
    auto* array = gc_new_array<std::optional<Counted>>(3000);
    array[0].emplace(destroyed);
    array[2999].emplace(destroyed);
    gc_delete(array);
    EXPECT_EQ(destroyed, 3);
  });
  collect_fully();
  EXPECT_EQ(destroyed, 3);
}

TEST(Allocation, PlainNewOfACollectedTypeIsCollected) {
  struct Other {
    virtual ~Other() = default;
    long filler = 0;
  };
  struct Widget : Other, collected {
    std::optional<Counted> part;
  };
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] {
    (new Widget)->part.emplace(destroyed);
    (new Widget[5])[4].part.emplace(destroyed);
    gc_new<Widget>()->part.emplace(destroyed);
    Widget on_stack;
    on_stack.part.emplace(destroyed);
    const auto deleted = std::make_unique<Widget>();
    deleted->part.emplace(destroyed);
  });
  EXPECT_GE(destroyed, 2);
  collect_fully();
  EXPECT_EQ(destroyed, 5);
}

TEST(Allocation, ContainersOnTheAllocatorNeedNoDestructor) {
  using Map = std::map<int, Counted*, std::less<>, allocator<std::pair<const int, Counted*>>>;
  void* storage = gc_new_array<std::uint64_t>(sizeof(Map));
  expect_held_between(
      [=](Counted* object) {
        Map& map = *new (storage) Map;
        for (int key = 0; key < 1000; ++key) map[key] = key == 500 ? object : nullptr;
      },
      [=] {
        Counted* object = static_cast<Map*>(storage)->at(500);
        std::memset(storage, 0, sizeof(Map));
        return object;
      });
  std::vector<int, allocator<int>> numbers;
  while (numbers.size() < 100'000) numbers.push_back(1);
  collect_and_reuse();
  EXPECT_EQ(std::accumulate(numbers.begin(), numbers.end(), 0), 100'000);
}

TEST(Allocation, KeepAliveHoldsAnObjectThatIsOtherwiseUnused) {
  std::atomic<int>& destroyed = new_counter();
  const Counted* object = gc_new<Counted>(destroyed);
  collect_and_reuse();
  EXPECT_EQ(destroyed, 0);
  keep_alive(object);
}

TEST(Allocation, StatsFollowTheLiveBytes) {
  static std::atomic<Link*> list = nullptr;
  collect_fully();
  const statistics before = stats();
  leaving_no_trace([] { list = make_list(8_MiB / sizeof(Link)); });
  collect_fully();
  const statistics during = stats();
  EXPECT_NEAR(to_mebibytes(during.live_bytes), to_mebibytes(before.live_bytes) + 8, 1);
  EXPECT_GE(during.heap_bytes, during.live_bytes);
  EXPECT_GE(during.allocated_bytes, before.allocated_bytes + 7_MiB);
  EXPECT_GT(during.pauses, before.pauses);
  EXPECT_GT(during.total_pause, before.total_pause);
  list = nullptr;
  collect_fully();
  EXPECT_LT(stats().live_bytes, before.live_bytes + 1_MiB);
  EXPECT_GE(stats().reclaimed_bytes, during.reclaimed_bytes + 7_MiB);
}

TEST(Allocation, AForkedChildOfAThreadedProgramCollects) {
  const Link* list = make_list(10'000);
  const std::jthread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) keep_alive(gc_new<std::string>(100, 'x'));
  });
  for (int round = 0; round < 5; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      std::atomic<int>& destroyed = new_counter();
      for (int i = 0; i < 1000; ++i) gc_new<Counted>(destroyed);
      collect_and_reuse();
      // The other thread's stack is still there, and its stale words may keep a few.
      _exit(is_whole(list, 10'000) && destroyed > 980 ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace gleaner::test
