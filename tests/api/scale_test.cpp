// Large heaps, and the memory that the process holds. Each test has a process of its own.
#include "tests/api/common.hpp"

namespace gleaner::test {
namespace {

TEST(Scale, TheMarkerTakesAListOfTwentyMillion) {
  if (passes_alone("")) return;
  const Link* list = make_list(20'000'000);
  collect_and_reuse();
  EXPECT_TRUE(is_whole(list, 20'000'000));
}

TEST(Scale, TheMarkerTakesAGibibyteOfPointers) {
  if (passes_alone("")) return;
  constexpr std::size_t kCount = 1_GiB / sizeof(void*);
  constexpr std::size_t kSharing = 16;
  Link** array = gc_new_array<Link*>(kCount);
  for (std::size_t i = 0; i < kCount; i += kSharing) std::fill_n(array + i, kSharing, gc_new<Link>(nullptr, i));
  collect_and_reuse();
  for (std::size_t i = 0; i < kCount; i += kSharing) ASSERT_EQ(array[i]->value, i);
}

TEST(Scale, GarbageRunsInFlatMemory) {
  if (passes_alone("")) return;
  make_garbage(1_GiB);
  EXPECT_LT(status_bytes("VmHWM:"), 96_MiB);
}

TEST(Scale, SmallOwnersOfLargeMallocBuffersAreCollectedInTime) {
  if (passes_alone("")) return;
  for (int i = 0; i < 2000; ++i) gc_new<std::vector<char>>(1_MiB, 'x');
  EXPECT_LT(status_bytes("VmHWM:"), 200_MiB);
}

TEST(Scale, CollectGivesMemoryBack) {
  if (passes_alone("")) return;
  const Bytes before = status_bytes("VmRSS:");
  leaving_no_trace([before] {
    const Link* list = make_list(128_MiB / sizeof(Link));
    const void* array = std::memset(gc_new_array<char>(128_MiB), 1, 128_MiB);
    EXPECT_GT(status_bytes("VmRSS:"), before + 250_MiB);
    keep_alive(list);
    keep_alive(array);
  });
  collect_fully();
  EXPECT_LT(status_bytes("VmRSS:"), before + 16_MiB);
}

TEST(Scale, AQuietHeapIsCollectedAndReturnedUnasked) {
  if (passes_alone("")) return;
  leaving_no_trace([] { keep_alive(make_list(200_MiB / sizeof(Link))); });
  // The promise is ten seconds. The rest is for a busy machine.
  for (int waited = 0; waited < 300 && status_bytes("VmRSS:") > 48_MiB; ++waited) usleep(100'000);
  EXPECT_LE(status_bytes("VmRSS:"), 48_MiB);
}

}  // namespace
}  // namespace gleaner::test
