// Memory that is a root with no registration, and memory that is not.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <vector>

#include "tests/roots/mishaps.hpp"
#include "tests/roots/support.hpp"

namespace roots_test {
namespace {

void* zeroed_static;
void* initialised_static = &zeroed_static;
thread_local void* thread_slot;

/// Lets these tests run again where the runtime must find private pages in other ways.
void suffer_mishap(int /*count*/, char** /*arguments*/, char** environment) {
  constexpr std::string_view kName = "ROOTS_MISHAP=";
  for (; *environment != nullptr; ++environment) {
    if (std::string_view(*environment).starts_with(kName)) mishaps::bring_about(*environment + kName.size());
  }
}
[[gnu::section(".preinit_array"), gnu::used]] void (*const mishap_hook)(int, char**, char**) = suffer_mishap;

/// Asks the kernel, so that no fault is needed.
bool is_readable(const void* address) {
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  const bool readable = write(ends[1], address, 1) == 1;
  for (const int end : ends) close(end);
  return readable;
}

TEST(Statics, AreRoots) {
  expect_root(&zeroed_static);
  expect_root(&initialised_static);
}

TEST(Statics, OfALoadedLibraryAreRootsUntilItIsClosed) {
  void* library = dlopen(ROOTS_PLUGIN, RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  const auto slot = [&](const char* name) { return reinterpret_cast<void* (*)()>(dlsym(library, name))(); };
  expect_root(slot("static_slot"));
  expect_root(slot("thread_slot"));
  std::thread([&] { expect_root(slot("thread_slot")); }).join();
  const Probe probe;
  probe.store_in(slot("static_slot"));
  ASSERT_EQ(dlclose(library), 0);
  EXPECT_FALSE(probe.survives());
}

TEST(Statics, TheOriginalEnvironmentArrayIsARoot) {
  char* const first = environ[0];
  ASSERT_NE(first, nullptr);
  expect_root(&environ[0]);
  environ[0] = first;
}

TEST(Mappings, MayShareAPointerWithTheirNeighbour) {
  const Mapped both(2 * kPage);
  const auto protect_second = [&](int protection) { ASSERT_EQ(mprotect(both.at(kPage), kPage, protection), 0); };
  expect_root(
      both.at(kPage - 3), [&] { protect_second(PROT_READ); }, [&] { protect_second(PROT_READ | PROT_WRITE); });
}

TEST(ThreadLocals, AreRoots) {
  expect_root(&thread_slot);
  std::thread([] { expect_root(&thread_slot); }).join();
}

TEST(ThreadLocals, AndLocalsOfASleepingThreadAreRoots) {
  std::promise<std::array<void*, 2>> slots;
  std::promise<void> done;
  std::thread sleeper([&] {
    void* local = nullptr;
    slots.set_value({&thread_slot, &local});
    done.get_future().wait();
  });
  for (void* slot : slots.get_future().get()) expect_root(slot);
  done.set_value();
  sleeper.join();
}

TEST(Mappings, AreRootsWhateverTheirProtectionAndKeepIt) {
  const Mapped memory(kPage);
  for (const int protection : {PROT_READ, PROT_NONE, PROT_EXEC, PROT_WRITE, PROT_READ | PROT_EXEC}) {
    SCOPED_TRACE(protection);
    bool was_readable = false;
    expect_root(
        memory.at(8),
        [&] {
          memory.protect(protection);
          was_readable = is_readable(memory.at());
        },
        [&] {
          EXPECT_EQ(is_readable(memory.at()), was_readable);
          memory.protect(PROT_READ | PROT_WRITE);
        });
  }
}

TEST(Mappings, BehindAProtectionKeyAreRoots) {
  const int key = pkey_alloc(0, 0);
  if (key < 0) GTEST_SKIP() << "no protection keys here";
  const Mapped memory(kPage);
  ASSERT_EQ(pkey_mprotect(memory.at(), kPage, PROT_READ | PROT_WRITE, key), 0);
  expect_root(
      memory.at(), [&] { pkey_set(key, PKEY_DISABLE_ACCESS); },
      [&] {
        EXPECT_EQ(pkey_get(key), PKEY_DISABLE_ACCESS);
        pkey_set(key, 0);
      });
}

TEST(Mappings, ThatAreSharedAreRoots) {
  const Mapped memory(4 * kPage, MAP_SHARED | MAP_ANONYMOUS);
  expect_root(memory.at(kPage));
  expect_root(
      memory.at(), [&] { memory.protect(PROT_NONE); }, [&] { memory.protect(PROT_READ | PROT_WRITE); });
  // As after a fork: the page is in memory, but not in our page tables.
  expect_root(
      memory.at(), [&] { ASSERT_EQ(madvise(memory.at(), kPage, MADV_DONTNEED), 0); }, [] {});
}

TEST(Mappings, ThatAreSharedAreRootsInSwapToo) {
  const Mapped memory(4 * kPage, MAP_SHARED | MAP_ANONYMOUS);
  const auto swap_out = [&] {
    unsigned char resident = 1;
    for (int tries = 0; tries < 100 && (resident & 1) != 0; ++tries, usleep(1000)) {
      madvise(memory.at(), kPage, MADV_POPULATE_READ);
      if (madvise(memory.at(), kPage, MADV_PAGEOUT) != 0 || mincore(memory.at(), kPage, &resident) != 0) break;
    }
    return (resident & 1) == 0;
  };
  *memory.at() = 1;
  if (!swap_out()) GTEST_SKIP() << "the page cannot be swapped out here";
  expect_root(
      memory.at(), [&] { ASSERT_TRUE(swap_out()); }, [] {});
  expect_root(
      memory.at(kPage - 3), [&] { ASSERT_TRUE(swap_out()); }, [] {});
  unsigned char hole = 1;
  ASSERT_EQ(mincore(memory.at(2 * kPage), kPage, &hole), 0);
  EXPECT_EQ(hole & 1, 0) << "a hole was filled";
}

TEST(Mappings, OfAFileAreRootsAndAreNotReadPastItsEnd) {
  const int file = memfd_create("table", MFD_CLOEXEC);
  ASSERT_EQ(ftruncate(file, kPage), 0);
  for (const int flags : {MAP_SHARED, MAP_PRIVATE}) expect_root(Mapped(256 * kPage, flags, file).at(16));
  const Mapped sealed(kPage, MAP_SHARED, file);
  expect_root(
      sealed.at(), [&] { sealed.protect(PROT_READ); }, [&] { sealed.protect(PROT_READ | PROT_WRITE); });
  close(file);
}

TEST(Mappings, CleanPagesOfAFileAreNoRoots) {
  const int file = memfd_create("table", MFD_CLOEXEC);
  ASSERT_EQ(ftruncate(file, kPage), 0);
  const Probe probe;
  probe.store_in(Mapped(kPage, MAP_SHARED, file).at());
  const Mapped clean(kPage, MAP_PRIVATE, file);
  EXPECT_EQ(clean.at()[7], 0);
  EXPECT_FALSE(probe.survives());
  close(file);
}

/// A private mapping of a file, large enough for the collector to remember that it is unwritten.
class LargeFile {
 public:
  static constexpr std::size_t kSize = std::size_t{16} << 20;

  LargeFile() { EXPECT_EQ(ftruncate(file_, kSize), 0); }
  ~LargeFile() { close(file_); }
  [[nodiscard]] Mapped map() const { return Mapped(kSize, MAP_PRIVATE | MAP_NORESERVE, file_); }

 private:
  int file_ = memfd_create("large", 0);
};

TEST(Mappings, OfALargeFileAreRootsIfTheyWereWritableBetweenTwoCollections) {
  const LargeFile file;
  const Mapped area = file.map();
  area.protect(PROT_READ);
  collect_cleanly();
  area.protect(PROT_READ | PROT_WRITE);
  expect_root(
      area.at(kPage), [&] { area.protect(PROT_READ); }, [&] { area.protect(PROT_READ | PROT_WRITE); });
}

TEST(Mappings, OfALargeFileAreRootsWhenMovedOverAnUnwrittenOne) {
  const LargeFile file;
  const Mapped unwritten = file.map();
  const Mapped written = file.map();
  const Probe probe;
  probe.store_in(written.at(kPage));
  unwritten.protect(PROT_READ);
  written.protect(PROT_READ);
  EXPECT_TRUE(probe.survives());
  ASSERT_EQ(mremap(written.at(), LargeFile::kSize, LargeFile::kSize, MREMAP_MAYMOVE | MREMAP_FIXED, unwritten.at()),
            unwritten.at());
  // Nothing else may move into the gap, which `written` will unmap.
  ASSERT_NE(mmap(written.at(), LargeFile::kSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            MAP_FAILED);
  EXPECT_TRUE(probe.survives());
}

TEST(Mappings, ThatAreSparseStayUntouched) {
  constexpr std::size_t kSize = std::size_t{16} << 30, kSample = std::size_t{1} << 28;
  const Mapped memory(kSize);
  expect_root(memory.at(kSize / 2));
  std::vector<unsigned char> resident(kSample / kPage);
  ASSERT_EQ(mincore(memory.at(), kSample, resident.data()), 0);
  EXPECT_EQ(std::count(resident.begin(), resident.end(), 1), 0);
}

TEST(Mappings, WithGuardMarkersAreRoots) {
  constexpr int kInstallGuard = 102;
  const Mapped memory(3 * kPage);
  if (madvise(memory.at(kPage), kPage, kInstallGuard) != 0) GTEST_SKIP() << "guard markers came with Linux 6.13";
  *memory.at() = 1;
  expect_root(memory.at(2 * kPage));
}

TEST(Mappings, TwelveThousandAreRoots) {
  constexpr std::size_t kCount = 12000;
  const Mapped memory(2 * kCount * kPage);
  const std::vector<Probe> probes = [&] {
    std::vector<Probe> made;
    for (std::size_t i = 0; i < kCount; ++i) {
      made.emplace_back().store_in(memory.at(2 * i * kPage));
      EXPECT_EQ(mprotect(memory.at(2 * i * kPage), kPage, i % 100 == 0 ? PROT_NONE : PROT_READ), 0);
    }
    return made;
  }();
  collect_cleanly();
  EXPECT_TRUE(std::all_of(probes.begin(), probes.end(), [](const Probe& probe) { return probe.alive(); }));
}

TEST(Mappings, TheBreakIsARoot) { expect_root(sbrk(kPage)); }

TEST(GuardedHeap, APageOfAMallocBlockMayBeUnreadable) {
  auto* block = static_cast<char*>(aligned_alloc(kPage, 16 * kPage));
  char* guard = block + kPage;
  expect_root(
      guard, [&] { ASSERT_EQ(mprotect(guard, kPage, PROT_NONE), 0); },
      [&] {
        EXPECT_FALSE(is_readable(guard));
        ASSERT_EQ(mprotect(guard, kPage, PROT_READ | PROT_WRITE), 0);
      });
  free(block);
}

TEST(GuardedHeap, GrowthLeavesTheProgramsProtectionAlone) {
  // Larger than any hole, so each block lies at the top of the heap.
  constexpr std::size_t kSize = (std::size_t{512} << 20) - 2 * kPage;
  auto* block = static_cast<char*>(aligned_alloc(kPage, kSize));
  char* guard = block + kSize - kPage;
  ASSERT_EQ(mprotect(guard, kPage, PROT_NONE), 0);
  void* volatile above = malloc(2 * kSize);
  EXPECT_FALSE(is_readable(guard));
  ASSERT_EQ(mprotect(guard, kPage, PROT_READ | PROT_WRITE), 0);
  free(above);
  free(block);
}

/// Leaves the address in a frame that has returned, deeper than scrub_stack() reaches.
[[gnu::noinline]] void leave_in_dead_frame(const Probe& probe) {
  std::array<void*, 8192> frame;
  probe.store_in(frame.data());
}

TEST(DeadFrames, AreNoRoots) {
  const auto check = [] {
    const Probe probe;
    leave_in_dead_frame(probe);
    EXPECT_FALSE(probe.survives());
  };
  check();
  std::thread(check).join();
}

[[gnu::noinline]] void litter_stack(const Probe& probe) {
  std::array<void*, 256> frame;
  for (void*& slot : frame) probe.store_in(&slot);
}

TEST(DeadFrames, DoNotShowThroughTheRuntimesOwn) {
  const Probe probe;
  litter_stack(probe);
  gleaner::collect();
  EXPECT_FALSE(probe.alive());
}

TEST(DeadFrames, OfAnExitedThreadAreNoRootsButItsResultIs) {
  static const Probe* probes;
  const std::array<Probe, 2> made;
  probes = made.data();
  static std::atomic<pid_t> id;
  const auto body = [](void* /*unused*/) -> void* {
    id = gettid();
    leave_in_dead_frame(probes[0]);
    return reinterpret_cast<void*>(~probes[1].inverted());
  };
  id = 0;
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, nullptr, body, nullptr), 0);
  spin_until([] { return id != 0 && tgkill(getpid(), id, 0) != 0; });
  EXPECT_FALSE(made[0].survives());
  EXPECT_TRUE(made[1].alive());
  pthread_join(thread, nullptr);
}

TEST(DeadFrames, ASuppliedStackIsTheProgramsMemoryOnceItsThreadHasExited) {
  constexpr std::size_t kSize = 64 * kPage;
  const Mapped memory(kSize + 2 * kPage);
  for (const std::size_t guard : {std::size_t{0}, kSize + kPage})
    ASSERT_EQ(mprotect(memory.at(guard), kPage, PROT_NONE), 0);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, memory.at(kPage), kSize);
  pthread_t thread{};
  ASSERT_EQ(pthread_create(
                &thread, &attributes, [](void* same) { return same; }, nullptr),
            0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  expect_root(memory.at(2 * kPage));
}

[[gnu::noinline]] int recurse(int depth, void* slot) {
  void* local = nullptr;
  if (depth == 0) {
    const Probe probe;
    probe.store_in(slot);
    EXPECT_TRUE(probe.survives());
  }
  const int below = depth == 0 ? 0 : recurse(depth - 1, slot != nullptr ? slot : &local);
  gleaner::keep_alive(&local);
  return below + 1;
}

TEST(LiveFrames, OfAVeryDeepStackAreRoots) { EXPECT_EQ(recurse(20000, nullptr), 20001); }

}  // namespace
}  // namespace roots_test
