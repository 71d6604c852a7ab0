// Deleting by hand beside the collector, and allocating from awkward places.

#include <memory>

#include "tests/support/collecting.hpp"
#include "tests/support/rerun.hpp"

namespace gleaner::test {
namespace {

struct Other {
  virtual ~Other() = default;
  long padding = 0;
};

struct Child : Other, collected {
  explicit Child(std::atomic<int>& destroyed) : counted(destroyed) {}
  Counted counted;
};

struct Parent {
  std::unique_ptr<collected> child;
};

TEST(ByHand, ADeadOwnerMayDeleteAChildThatWasDestroyedFirst) {
  constexpr int kEach = 1000;
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] {
    for (int i = 0; i < kEach; ++i) {
      for (Child* child : {new Child(destroyed), gc_new<Child>(destroyed)}) gc_new<Parent>()->child.reset(child);
    }
  });
  collect_fully();
  EXPECT_EQ(destroyed, 2 * kEach);
}

TEST(ByHand, DeletedSlotsAreUsedAgain) {
  const std::uint64_t before = collections();
  for (int i = 0; i < 4'000'000; ++i) gc_delete(gc_new<std::array<long, 6>>());
  EXPECT_GT(collections(), before);
  EXPECT_LT(stats().heap_bytes, 48_MiB);
}

TEST(AwkwardPlaces, ManyAllocationsInSafeRegions) {
  for (long i = 0; i < 70'000; ++i) {
    safe_region([&] { ASSERT_TRUE(detail::gleaner_on_heap(gc_new<long>(i))); });
  }
}

TEST(AwkwardPlaces, ACollectionStartsInsideAtexit) {
  if (passes_alone("collect_every=1k")) return;
  leaving_no_trace([] { keep_alive(gc_new<Counted>(new_counter())); });
  const std::uint64_t before = collections();
  for (int i = 0; i < 2000; ++i) ASSERT_EQ(std::atexit([] {}), 0);
  EXPECT_GT(collections(), before);
}

}  // namespace
}  // namespace gleaner::test
