// Pointers that a device writes, through pages that the kernel pinned before the collector protected them.

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/capability.h>
#include <linux/io_uring.h>
#include <sys/uio.h>

#include <functional>
#include <semaphore>

#include "platform/x86_64/syscall.hpp"
#include "tests/collectors/stepper.hpp"
#include "tests/support/collecting.hpp"
#include "tests/support/rerun.hpp"

namespace gleaner::test {
namespace {

/// Long enough that the collector can take some steps during the read, and too small a heap for a background thread.
constexpr Bytes kTransfer = 4_MiB;
constexpr std::size_t kPages = kTransfer / kPageBytes, kWordsPerPage = kPageBytes / sizeof(Word);

using Read = std::function<long(int file, void* to)>;

/// A root, which a cycle scans only in its pauses. It holds the objects until the read has returned.
alignas(kPageBytes) std::array<long*, kPages * kWordsPerPage> sent;
std::array<weak<long>, kPages> watched;

class DirectRead : public testing::Test {
 protected:
  void SetUp() override {
    if (file_ < 0 || pwrite(file_, sent.data(), kTransfer, 0) != kTransfer) GTEST_SKIP() << "no O_DIRECT here";
  }
  void TearDown() override {
    close(file_);
    std::free(received_);
  }

  /// Runs `meanwhile` during a read of pointers to new objects, after which only the buffer holds them.
  void transfer(const Read& read, const std::function<void()>& meanwhile) {
    std::binary_semaphore reading(0);
    leaving_no_trace([&] {
      for (std::size_t page = 0; page < kPages; ++page) watched[page] = sent[page * kWordsPerPage] = gc_new<long>();
    });
    ASSERT_EQ(pwrite(file_, sent.data(), kTransfer, 0), kTransfer);
    std::thread reader([&] {
      reading.release();
      EXPECT_EQ(read(file_, received_), kTransfer);
    });
    reading.acquire();
    usleep(300);
    meanwhile();
    reader.join();
    sent.fill(nullptr);
  }

  void expect_all_alive() {
    EXPECT_EQ(std::ranges::count_if(watched, [](weak<long> object) { return !object; }), 0);
    std::memset(received_, 0, kTransfer);
    keep_alive(received_);
  }

  void expect_survival_of_cycles(const Read& read) {
    for (int round = 0; round < 4 && !HasFailure(); ++round) {
      ASSERT_TRUE(start_cycle(false));
      const std::uint64_t cycles = stats().concurrent_cycles;
      while (!is_precleaning()) ASSERT_TRUE(step_cycle());
      transfer(read, [] {
        while (is_precleaning()) step_cycle();
      });
      while (step_cycle()) {
      }
      EXPECT_GT(stats().concurrent_cycles, cycles);
      expect_all_alive();
    }
  }

  void expect_survival_of_young_collections(const Read& read) {
    for (int round = 0; round < 4 && !HasFailure(); ++round) {
      collect_fully();
      ASSERT_TRUE(start_cycle(false));
      transfer(read, [] { EXPECT_TRUE(step_young()); });
      EXPECT_TRUE(step_young());
      expect_all_alive();
    }
  }

 private:
  int file_ = open(".", O_TMPFILE | O_RDWR | O_DIRECT, 0600);
  void* received_ = std::memset(std::aligned_alloc(kPageBytes, kTransfer), 0, kTransfer);
};

long read_plainly(int file, void* to) { return pread(file, to, kTransfer, 0); }

TEST_F(DirectRead, OutlastsYoungCollections) {
  expect_survival_of_young_collections(read_plainly);
  expect_survival_of_young_collections([](int file, void* to) {
    const std::array<iovec, 2> halves{{{to, kTransfer / 2}, {static_cast<char*>(to) + kTransfer / 2, kTransfer / 2}}};
    return preadv(file, halves.data(), halves.size(), 0);
  });
  expect_survival_of_young_collections([](int file, void* to) { return syscall(SYS_pread64, file, to, kTransfer, 0); });
}

TEST_F(DirectRead, OutlastsACycle) { expect_survival_of_cycles(read_plainly); }

TEST_F(DirectRead, OutlastsACycleWithoutTheWrappers) {
  expect_survival_of_cycles(
      [](int file, void* to) { return platform::raw_syscall(SYS_pread64, file, to, kTransfer, 0); });
}

/// With these, young collections go on once the heap is no longer tracked.
constexpr const char* kRescans = "young_size=0,min_heap=0,collector=parnew,max_pause=10us,collect_every=512k";

void expect_roots_to_be_rescanned(const std::function<void()>& use_device) {
  sent.fill(nullptr);
  sent[0] = gc_new_array<long>(1_MiB);  // An empty heap would always be collected whole.
  collect_fully();
  provoke(&statistics::young_collections);
  const std::uint64_t full_collections = stats().full_collections;
  use_device();
  leaving_no_trace([] { watched[0] = sent[sent.size() / 2] = gc_new<long>(); });
  ASSERT_TRUE(hide_writes(Range::sized(Address::of(&sent[sent.size() / 2]), kPageBytes)));
  provoke(&statistics::young_collections);
  EXPECT_EQ(stats().full_collections, full_collections);
  EXPECT_TRUE(watched[0]);
}

class NativeAio : public testing::Test {
 protected:
  void SetUp() override {
    if (platform::raw_syscall(SYS_io_setup, 1, &context_) != 0) GTEST_SKIP() << "no native AIO here";
    close_context();
  }
  void close_context() { platform::raw_syscall(SYS_io_destroy, std::exchange(context_, 0)); }
  long open_unseen() { return platform::raw_syscall(SYS_io_setup, 1, &context_); }
  long open_through_libc() { return syscall(SYS_io_setup, 1, &context_); }

 private:
  aio_context_t context_ = 0;
};

TEST_F(NativeAio, EndsTracking) {
  if (passes_alone("")) return;
  ASSERT_TRUE(start_cycle(false));
  ASSERT_EQ(open_unseen(), 0);
  collect_fully();
  EXPECT_FALSE(start_cycle(false));
}

TEST_F(NativeAio, ThePauseThatFindsItTrustsNoRootToBeUnwritten) {
  if (passes_alone(kRescans)) return;
  expect_roots_to_be_rescanned([&] { ASSERT_EQ(open_unseen(), 0); });
}

TEST_F(NativeAio, NoPauseTrustsARootToBeUnwrittenOnceTheContextIsGone) {
  if (passes_alone(kRescans)) return;
  expect_roots_to_be_rescanned([&] {
    ASSERT_EQ(open_through_libc(), 0);
    close_context();
  });
}

struct Movable {
  Movable* next = nullptr;
  using gc_fields = fields<&Movable::next>;
};

bool collection_moves() {
  auto* head = gc_new<Movable>();
  leaving_no_trace([&] {
    for (std::size_t made = 0; made < 8_MiB / sizeof(Movable); ++made) {
      auto* node = gc_new<Movable>(head->next);
      if (made % 16 == 0) head->next = node;
    }
  });
  const std::uint64_t before = stats().moved_bytes;
  collect_fully();
  keep_alive(head);
  return stats().moved_bytes != before;
}

TEST_F(NativeAio, EndsMoving) {
  if (passes_alone("collector=serial")) return;
  ASSERT_TRUE(collection_moves());
  ASSERT_EQ(open_unseen(), 0);
  EXPECT_FALSE(collection_moves());
}

TEST(Devices, CallsThatOnlyProbeTheKernelChangeNothing) {
  if (passes_alone("collector=serial")) return;
  ASSERT_EQ(syscall(SYS_io_setup, 0, nullptr), -1);
  ASSERT_EQ(syscall(SYS_io_uring_enter, -1, 0, 0, 0, nullptr, 0), -1);
  EXPECT_TRUE(collection_moves());
}

/// No wrapper sees this ring being set up, and it is never mapped.
class UnmappedRing : public testing::Test {
 protected:
  void SetUp() override {
    if (open_ring() < 0) GTEST_SKIP() << "no io_uring here";
    close_ring();
  }
  long open_ring(unsigned flags = 0) {
    io_uring_params parameters{};
    parameters.flags = flags;
    return ring_ = platform::raw_syscall(SYS_io_uring_setup, 1, &parameters);
  }
  void close_ring() const { close(static_cast<int>(ring_)); }

  void pin_a_page() {
    __user_cap_header_struct self{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> capabilities{};
    ASSERT_EQ(syscall(SYS_capget, &self, capabilities.data()), 0);
    capabilities[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);  // With it, the kernel may not count pinned pages.
    ASSERT_EQ(syscall(SYS_capset, &self, capabilities.data()), 0);
    const iovec buffer{&sent[sent.size() / 2], kPageBytes};
    ASSERT_EQ(platform::raw_syscall(SYS_io_uring_register, open_ring(), IORING_REGISTER_BUFFERS, &buffer, 1), 0);
  }
  void unpin() const {
    ASSERT_EQ(platform::raw_syscall(SYS_io_uring_register, ring_, IORING_UNREGISTER_BUFFERS, nullptr, 0), 0);
  }

  /// Keeps the ring with no descriptor, so that only its pins show, as with any other driver.
  [[nodiscard]] bool hide_ring() const {
    io_uring_rsrc_update update{.offset = ~0U, .resv = 0, .data = static_cast<std::uint64_t>(ring_)};
    const long kept = platform::raw_syscall(SYS_io_uring_register, ring_, IORING_REGISTER_RING_FDS, &update, 1);
    close_ring();
    return kept == 1;
  }

  static void expect_cycle_to_give_way(const std::function<void()>& use_ring) {
    ASSERT_TRUE(start_cycle(false));
    const statistics before = stats();
    use_ring();
    while (step_cycle()) {
    }
    EXPECT_EQ(stats().concurrent_cycles, before.concurrent_cycles);
    EXPECT_GT(stats().full_collections, before.full_collections);
  }

 private:
  long ring_ = -1;
};

TEST_F(UnmappedRing, ARegisteredBufferEndsTrustInUnwrittenRoots) {
  if (passes_alone(kRescans)) return;
  expect_roots_to_be_rescanned([&] { pin_a_page(); });
}

TEST_F(UnmappedRing, ARegisteredBufferEndsMovingWithoutTrackingToo) {
  if (open_ring() < 0 || !hide_ring()) GTEST_SKIP() << "a ring needs a descriptor here";
  if (passes_alone("collector=serial,tracking=off")) return;
  ASSERT_TRUE(collection_moves());
  pin_a_page();
  ASSERT_TRUE(hide_ring());
  EXPECT_FALSE(collection_moves());
}

TEST_F(UnmappedRing, OneThatComesAndGoesDuringACycleEndsIt) {
  if (passes_alone("")) return;
  expect_cycle_to_give_way([&] {
    ASSERT_EQ(syscall(SYS_io_uring_enter, open_ring(), 0, 0, 0, nullptr, 0), 0);
    close_ring();
  });
}

TEST_F(UnmappedRing, OneThatTheKernelPollsEndsACycleWithoutBeingEntered) {
  if (open_ring(IORING_SETUP_SQPOLL) < 0) GTEST_SKIP() << "the kernel polls no ring here";
  close_ring();
  if (passes_alone("")) return;
  expect_cycle_to_give_way([] {
    io_uring_params parameters{};
    parameters.flags = IORING_SETUP_SQPOLL;
    ASSERT_EQ(close(static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters))), 0);
  });
}

TEST_F(UnmappedRing, APinThatLastsOnlyWhilePagesAreProtectedEndsACycle) {
  if (passes_alone("")) return;
  expect_cycle_to_give_way([&] {
    while (!is_precleaning()) ASSERT_TRUE(step_cycle());
    pin_a_page();
    step_cycle();  // The first step of precleaning protects the written pages.
    unpin();
    close_ring();
  });
}

}  // namespace
}  // namespace gleaner::test
