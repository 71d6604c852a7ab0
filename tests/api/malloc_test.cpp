// The allocation family behaves as glibc's does.
#include <dlfcn.h>
#include <malloc.h>

#include "tests/api/common.hpp"

namespace gleaner::test {
namespace {

/// Keeps the compiler from reasoning about a size or a block, or warning about it.
template <class T>
T unseen(T value) {
  asm volatile("" : "+r"(value) : : "memory");
  return value;
}

bool filled_with(const void* block, Bytes size, unsigned char byte) {
  const auto* bytes = static_cast<const unsigned char*>(unseen(block));
  return std::all_of(bytes, bytes + size, [=](unsigned char found) { return found == byte; });
}

void expect_refusal(void* block, int error) {
  EXPECT_EQ(unseen(block), nullptr);
  EXPECT_EQ(std::exchange(errno, 0), error);
}

void* const kEarlyBlock = [] { return std::memset(std::malloc(100), 7, 100); }();
void* preinit_block = nullptr;
[[gnu::section(".preinit_array"), gnu::used]] void (*const kPreinit)() = [] { preinit_block = std::calloc(1, 100); };

TEST(Malloc, TheLibraryServesTheWholeFamily) {
  for (const char* name : {"malloc", "calloc", "realloc", "reallocarray", "free", "posix_memalign", "aligned_alloc",
                           "memalign", "valloc", "pvalloc", "malloc_usable_size", "malloc_trim"}) {
    Dl_info found{};
    ASSERT_NE(dladdr(dlsym(RTLD_DEFAULT, name), &found), 0);
    EXPECT_THAT(found.dli_fname, testing::HasSubstr("/libgleaner.so")) << name;
  }
}

TEST(Malloc, WorksBeforeConstructorsAndWhileAThreadExits) {
  static std::atomic<int> exits;
  pthread_key_t key{};
  pthread_key_create(&key, [](void* block) {
    std::free(block);
    exits += std::string(unseen(500), 'x').back() == 'x' ? 1 : 0;
  });
  for (int i = 0; i < 50; ++i) leaving_no_trace([key] { pthread_setspecific(key, std::malloc(64)); });
  pthread_key_delete(key);
  EXPECT_EQ(exits, 50);
  collect_and_reuse();
  EXPECT_TRUE(filled_with(kEarlyBlock, 100, 7));
  EXPECT_TRUE(filled_with(preinit_block, 100, 0));
}

TEST(Malloc, ZeroSizesGiveDistinctBlocks) {
  const Bytes zero = unseen(0);
  std::array blocks{std::malloc(zero), std::malloc(zero), std::calloc(zero, 8),
                    std::realloc(unseen<void*>(nullptr), zero)};
  std::sort(blocks.begin(), blocks.end());
  EXPECT_NE(blocks[0], nullptr);
  EXPECT_EQ(std::adjacent_find(blocks.begin(), blocks.end()), blocks.end());
  for (void* block : blocks) EXPECT_EQ(unseen(std::realloc(block, zero)), nullptr);
  EXPECT_EQ(malloc_usable_size(nullptr), 0U);
}

TEST(Malloc, FailuresSetErrnoAndSuccessLeavesIt) {
  const Bytes huge = unseen(SIZE_MAX - 8);
  void* kept = std::memset(std::malloc(32), 1, 32);
  expect_refusal(std::malloc(huge), ENOMEM);
  expect_refusal(std::calloc(huge / 2, 4), ENOMEM);
  expect_refusal(std::realloc(unseen(kept), huge), ENOMEM);
  expect_refusal(reallocarray(unseen(kept), huge / 2, 4), ENOMEM);
  expect_refusal(memalign(4096, huge), ENOMEM);
  expect_refusal(memalign(huge, 8), EINVAL);
  expect_refusal(pvalloc(huge), ENOMEM);
  EXPECT_EQ(posix_memalign(&kept, unseen(24), 8), EINVAL);
  EXPECT_EQ(posix_memalign(&kept, unseen(4), 8), EINVAL);
  EXPECT_EQ(posix_memalign(&kept, 64, huge), ENOMEM);
  EXPECT_TRUE(filled_with(kept, 32, 1));
  errno = EDOM;
  for (Bytes size = 1; size < 200_MiB; size *= 3) std::free(unseen(std::malloc(size)));
  std::free(kept);
  EXPECT_EQ(errno, EDOM);
}

TEST(Malloc, HonoursAlignment) {
  const auto expect_aligned_to = [](Bytes alignment, void* block, Bytes size) {
    EXPECT_EQ(Address::of(unseen(block)).value() % alignment, 0U) << alignment << " " << size;
    EXPECT_GE(malloc_usable_size(block), size);
    std::free(block);
  };
  for (const Bytes size : {1UL, 24UL, 100UL, 5000UL, 100'000UL}) {
    expect_aligned_to(16, std::malloc(size), size);
    expect_aligned_to(4096, valloc(size), size);
    expect_aligned_to(4096, pvalloc(size), round_up(size, 4096));
    expect_aligned_to(64, memalign(unseen(48), size), size);
    for (Bytes alignment = 8; alignment <= 8_MiB; alignment *= 2) {
      void* block = nullptr;
      EXPECT_EQ(posix_memalign(&block, alignment, size), 0);
      expect_aligned_to(alignment, block, size);
      expect_aligned_to(alignment, std::aligned_alloc(alignment, size), size);
    }
  }
}

TEST(Malloc, UsableBytesBelongToOneBlockAndCallocClearsThem) {
  for (Bytes size = 1; size < 3_MiB; size += 1 + size / 3) {
    std::array<void*, 4> blocks{};
    for (unsigned char i = 0; void*& block : blocks) {
      block = std::calloc(1, size);
      ASSERT_TRUE(filled_with(block, size, 0)) << size;
      std::memset(unseen(block), ++i, malloc_usable_size(block));
    }
    for (unsigned char i = 0; void* block : blocks) {
      ASSERT_TRUE(filled_with(block, malloc_usable_size(block), ++i)) << size;
      std::free(block);
    }
  }
}

TEST(Malloc, ReallocKeepsContentsAndStaysInPlaceWhenItFits) {
  char* block = nullptr;
  Bytes size = 0;
  const auto resize = [&](Bytes new_size) {
    block = static_cast<char*>(std::realloc(unseen(block), new_size));
    ASSERT_TRUE(filled_with(block, std::min(size, new_size), 9)) << new_size;
    if (new_size > size) std::memset(block + size, 9, new_size - size);
    size = new_size;
    const Address before = Address::of(block);
    block = static_cast<char*>(std::realloc(unseen(block), malloc_usable_size(block)));
    EXPECT_EQ(Address::of(block), before) << new_size;
  };
  while (size < 40_MiB) resize(size * 2 + 1);
  while (size > 3) resize(size / 3);
  std::free(block);
}

TEST(Malloc, FreeIsHonouredAtOnceAndTrimGivesMemoryBack) {
  if (passes_alone("")) return;
  for (int i = 0; i < 2'000'000; ++i) std::free(unseen(std::malloc(200)));
  EXPECT_EQ(collections(), 0U);
  EXPECT_LT(status_bytes("VmHWM:"), 32_MiB);
  std::vector<void*> blocks(100'000);
  for (void*& block : blocks) block = std::memset(std::malloc(1000), 1, 1000);
  for (void* block : blocks) std::free(block);
  malloc_trim(0);
  EXPECT_LT(status_bytes("VmRSS:"), 32_MiB);
}

/// The process may stop or go on. If it goes on, no block may be handed out twice.
void expect_message_from(void (*misuse)()) {
  const auto misuse_and_check = [misuse] {
    misuse();
    std::vector<void*> blocks(5000);
    for (void*& block : blocks) block = std::malloc(48);
    std::sort(blocks.begin(), blocks.end());
    _exit(std::adjacent_find(blocks.begin(), blocks.end()) == blocks.end() ? 0 : 1);
  };
  const auto is_safe = [](int status) { return status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT); };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(misuse_and_check(), is_safe, "gleaner: .*free");
}

TEST(Malloc, ADoubleOrInvalidFreeGetsAMessage) {
  expect_message_from([] {
    void* block = std::malloc(48);
    std::free(unseen(block));
    std::free(block);
  });
  expect_message_from([] {
    void* block = std::malloc(48);
    leaving_no_trace([block] { std::free(block); });
    std::free(block);
  });
  expect_message_from([] {
    void* block = std::malloc(2_MiB);
    std::free(unseen(block));
    std::free(block);
  });
  expect_message_from([] { std::free(unseen(static_cast<char*>(std::malloc(48))) + 16); });
}

}  // namespace
}  // namespace gleaner::test
