// Large root areas, which young collections and concurrent cycles track and do not scan whole.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <random>
#include <vector>

#include "platform/write_tracker.hpp"
#include "tests/roots/support.hpp"
#include "tests/support/rerun.hpp"

namespace roots_test {
namespace {

constexpr std::size_t kAreaBytes = std::size_t{16} << 20;
alignas(kPage) std::array<char, kAreaBytes> static_area;

bool is_write_protected(const void* address) {
  const int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  std::uint64_t entry = 0;
  EXPECT_EQ(pread(pagemap, &entry, sizeof entry,
                  static_cast<off_t>(reinterpret_cast<std::uintptr_t>(address) / kPage * sizeof entry)),
            8);
  close(pagemap);
  return (entry >> 57 & 1) != 0;
}

void collect_young(std::uint64_t count = 1) { churn_until(&gleaner::statistics::young_collections, count); }

class LargeRoots : public testing::Test {
 protected:
  void SetUp() override {
    if (const char* failure = gleaner::platform::write_tracker::open()) GTEST_SKIP() << failure;
  }

  static void fill_and_await_protection(char* area) {
    std::memset(area, 1, kAreaBytes);
    for (int round = 0; round < 100 && !is_write_protected(area + kAreaBytes / 2); ++round) collect_young();
    ASSERT_TRUE(is_write_protected(area + kAreaBytes / 2));
  }

  /// The object is young for many collections, during which its page is not written again.
  static void expect_young_root(char* slot) {
    const Probe probe;
    probe.store_in(slot);
    collect_young(18);
    EXPECT_TRUE(probe.alive());
    EXPECT_TRUE(probe.survives());
    clear_slot(slot);
    EXPECT_FALSE(probe.survives());
  }
};

TEST_F(LargeRoots, KeepYoungObjects) {
  const Mapped mapped(kAreaBytes);
  for (char* area : {static_area.data(), mapped.at()}) {
    fill_and_await_protection(area);
    expect_young_root(area + kAreaBytes / 2);
  }
}

TEST_F(LargeRoots, KeepYoungObjectsWhosePointersCrossPages) {
  const Mapped area(kAreaBytes);
  fill_and_await_protection(area.at());
  expect_young_root(area.at(kAreaBytes / 2 - 3));
}

TEST_F(LargeRoots, ThatAreNewAndVastAreReadByACycleAndThenTracked) {
  if (gleaner::test::passes_alone("workers=1")) return;
  constexpr std::size_t kVastBytes = std::size_t{160} << 20;
  collect_young();
  const Mapped area(kVastBytes, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE);
  const Probe probe;
  probe.store_in(area.at(kPage));
  const gleaner::statistics before = gleaner::stats();
  collect_young();
  EXPECT_GT(gleaner::stats().concurrent_cycles, before.concurrent_cycles);
  EXPECT_EQ(gleaner::stats().full_collections, before.full_collections);
  EXPECT_TRUE(probe.alive());
  EXPECT_TRUE(is_write_protected(area.at(kVastBytes / 2)));
  expect_young_root(area.at(kVastBytes / 2));
}

TEST_F(LargeRoots, SeeWhatTheKernelWrites) {
  const Mapped area(kAreaBytes);
  fill_and_await_protection(area.at());
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const Probe probe;
  void* sent = nullptr;
  probe.store_in(&sent);
  ASSERT_EQ(write(ends[1], &sent, sizeof sent), 8);
  ASSERT_EQ(read(ends[0], area.at(kAreaBytes / 2), sizeof sent), 8);
  clear_slot(&sent);
  collect_young(3);
  EXPECT_TRUE(probe.alive());
  for (const int end : ends) close(end);
}

TEST_F(LargeRoots, MayBeReplacedReleasedAndProtected) {
  const Mapped area(kAreaBytes);
  fill_and_await_protection(area.at());
  ASSERT_EQ(madvise(area.at(kPage), kPage, MADV_DONTNEED), 0);
  expect_young_root(area.at(kPage));
  ASSERT_NE(mmap(area.at(8 * kPage), kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            MAP_FAILED);
  expect_young_root(area.at(8 * kPage));
  ASSERT_EQ(munmap(area.at(16 * kPage), kPage), 0);
  const Probe probe;
  probe.store_in(area.at(kAreaBytes / 2));
  ASSERT_EQ(mprotect(area.at(kAreaBytes / 2), kPage, PROT_NONE), 0);
  collect_young(3);
  EXPECT_TRUE(probe.alive());
}

TEST_F(LargeRoots, MayBeRemappedTogetherWithANeighbour) {
  const Mapped area(2 * kAreaBytes);
  const Mapped elsewhere(3 * kAreaBytes);
  // The second half joins the first only after that is tracked, which would keep them two mappings.
  ASSERT_EQ(mprotect(area.at(kAreaBytes), kAreaBytes, PROT_NONE), 0);
  fill_and_await_protection(area.at());
  area.protect(PROT_READ | PROT_WRITE);
  const Probe probe;
  probe.store_in(area.at(kAreaBytes / 2));
  ASSERT_EQ(mremap(area.at(), 2 * kAreaBytes, 3 * kAreaBytes, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere.at()),
            elsewhere.at())
      << std::strerror(errno);
  collect_young(3);
  EXPECT_TRUE(probe.alive());
  expect_young_root(elsewhere.at(kPage));
}

TEST_F(LargeRoots, MayBeRemappedAfterTheyWereCommittedInSteps) {
  const Mapped elsewhere(2 * kAreaBytes);
  auto* area = static_cast<char*>(mmap(nullptr, 4 * kAreaBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (const std::size_t step : {0, 1}) {
    ASSERT_EQ(mprotect(area + step * kAreaBytes, kAreaBytes, PROT_READ | PROT_WRITE), 0);
    fill_and_await_protection(area + step * kAreaBytes);
  }
  const Probe probe;
  probe.store_in(area + kAreaBytes - 3);
  const auto error_of = [](void* result) { return result == MAP_FAILED ? errno : 0; };
  EXPECT_EQ(error_of(mremap(area, 3 * kAreaBytes, 5 * kAreaBytes, MREMAP_MAYMOVE)), EFAULT) << "the protections differ";
  EXPECT_EQ(error_of(mremap(area, 2 * kAreaBytes, 3 * kAreaBytes, 0)), ENOMEM) << "there is no room";

  ASSERT_EQ(munmap(area + 2 * kAreaBytes, kAreaBytes), 0);
  ASSERT_EQ(mremap(area, 2 * kAreaBytes, 3 * kAreaBytes, 0), area) << std::strerror(errno);
  auto* moved = static_cast<char*>(mremap(area, 3 * kAreaBytes, 4 * kAreaBytes, MREMAP_MAYMOVE));
  ASSERT_EQ(error_of(moved), 0);
  munmap(area + 3 * kAreaBytes, kAreaBytes);
  EXPECT_EQ(moved[4 * kAreaBytes - 1], 0);
  ASSERT_EQ(mremap(moved, 4 * kAreaBytes, 2 * kAreaBytes, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere.at()),
            elsewhere.at());
  EXPECT_NE(msync(moved + 3 * kAreaBytes, kPage, MS_ASYNC), 0) << "the tail is still mapped";
  EXPECT_EQ(*elsewhere.at(0) + *elsewhere.at(2 * kAreaBytes - 1), 2);
  collect_young(3);
  EXPECT_TRUE(probe.alive());
}

TEST_F(LargeRoots, MayBeRegisteredWithTheProgramsOwnUserfaultfd) {
  const Mapped area(kAreaBytes);
  fill_and_await_protection(area.at());
  const auto faults = static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
  uffdio_api handshake{UFFD_API, 0, 0};
  ASSERT_EQ(ioctl(faults, UFFDIO_API, &handshake), 0);
  const auto half = [&](std::size_t index) {
    return uffdio_range{reinterpret_cast<std::uintptr_t>(area.at(index * kAreaBytes / 2)), kAreaBytes / 2};
  };
  for (const std::size_t index : {0, 1}) {
    uffdio_register request{half(index), UFFDIO_REGISTER_MODE_MISSING, 0};
    ASSERT_EQ(
        index == 0 ? syscall(SYS_ioctl, faults, UFFDIO_REGISTER, &request) : ioctl(faults, UFFDIO_REGISTER, &request),
        0)
        << std::strerror(errno);
  }
  ASSERT_EQ(madvise(area.at(), kPage, MADV_DONTNEED), 0);  // Reading this page would now wait for us for ever.
  expect_young_root(area.at(kAreaBytes / 2));
  uffdio_zeropage fill{{half(0).start, kPage}, 0, 0};
  EXPECT_EQ(ioctl(faults, UFFDIO_ZEROPAGE, &fill), 0) << "the program's registration is gone";
  close(faults);
}

struct Sealed {
  explicit Sealed(std::size_t mark) : number(mark) {}
  ~Sealed() { *const_cast<volatile std::size_t*>(&number) = ~std::size_t{0}; }
  std::size_t number;
  std::array<void*, 14> padding{};
};

TEST_F(LargeRoots, KeepOldObjectsThatMoveAboutDuringConcurrentCycles) {
  constexpr std::size_t kSlots = kAreaBytes / kPage;
  const Mapped area(kAreaBytes);
  fill_and_await_protection(area.at());
  auto** in_heap = gleaner::gc_new_array<Sealed*>(kSlots);
  const auto slot = [&](std::size_t index) -> Sealed*& {
    return index < kSlots ? *reinterpret_cast<Sealed**>(area.at(index * kPage)) : in_heap[index - kSlots];
  };
  std::vector<std::size_t> expected(2 * kSlots);
  for (std::size_t index = 0; index < expected.size(); ++index)
    slot(index) = gleaner::gc_new<Sealed>(expected[index] = index);
  collect_young(18);

  // Objects that grow old before they die make cycles start.
  std::vector<void*> aging(4096);
  gleaner::keep_alive(aging.data());
  std::minstd_rand random(1);
  const std::uint64_t goal = gleaner::stats().concurrent_cycles + 4;
  for (std::size_t round = 0; gleaner::stats().concurrent_cycles < goal; ++round) {
    ASSERT_LT(round, 2000000U) << "the cycles never came";
    aging[round % aging.size()] = gleaner::gc_new_array<void*>(500);
    if (round % 32 != 0) continue;
    const std::size_t a = random() % expected.size();
    const std::size_t b = random() % expected.size();
    std::swap(slot(a), slot(b));
    std::swap(expected[a], expected[b]);
  }
  collect_cleanly();
  for (std::size_t index = 0; index < expected.size(); ++index) ASSERT_EQ(slot(index)->number, expected[index]);
}

// Last, since there are no concurrent cycles after it.
TEST_F(LargeRoots, AGuardPageInTheHeapIsSafeFromYoungAndConcurrentMarking) {
  auto* block = static_cast<char*>(aligned_alloc(kPage, 16 * kPage));
  const Probe probe;
  probe.store_in(block + kPage);
  std::vector<void*> aging(4096);
  gleaner::keep_alive(aging.data());
  for (int round = 0; round < 40; ++round) {
    ASSERT_EQ(mprotect(block + kPage, kPage, round % 2 == 0 ? PROT_NONE : PROT_READ | PROT_WRITE), 0);
    for (std::size_t i = 0; i < 512; ++i) aging[(round * 512 + i) % aging.size()] = gleaner::gc_new_array<void*>(500);
  }
  collect_young();
  EXPECT_TRUE(probe.alive());
  free(block);
}

}  // namespace
}  // namespace roots_test
