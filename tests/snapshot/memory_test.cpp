// Memory that a forked child does not get as it was.

#include <sys/mman.h>
#include <ucontext.h>

#include <thread>

#include "platform/x86_64/syscall.hpp"
#include "tests/snapshot/support.hpp"

namespace gleaner::test {
namespace {

Counted** map_page(int flags) {
  return static_cast<Counted**>(mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0));
}

Counted** page_in_heap() { return static_cast<Counted**>(std::aligned_alloc(kPageBytes, kPageBytes)); }

void advise_unseen(void* page, int advice) {
  ASSERT_EQ(platform::raw_syscall(SYS_madvise, page, kPageBytes, advice), 0);
}

/// The page holds the only pointers at the fork, and none just after it.
void expect_a_cycle_to_keep_what_is_in(Counted** page) {
  static std::array<Counted*, kPrizes> moved;
  const std::atomic<int>& destroyed = put_prizes(page);
  ASSERT_TRUE(take_snapshot());
  std::copy_n(page, kPrizes, moved.begin());
  std::fill_n(page, kPrizes, nullptr);
  finish_cycle();
  EXPECT_EQ(destroyed, 0);
  keep_alive(moved.data());
}

TEST(Memory, ThatIsSharedCountsAsItWasAtTheFork) { expect_a_cycle_to_keep_what_is_in(map_page(MAP_SHARED)); }

TEST(Memory, OfAFileCountsThoughTheFileIsRewritten) {
  static std::array<Counted*, kPrizes> moved;
  const int file = memfd_create("plug-in", 0);
  ASSERT_EQ(ftruncate(file, kPageBytes), 0);
  auto** page = static_cast<Counted**>(mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0));
  const std::atomic<int>& destroyed = put_prizes(page);
  ASSERT_TRUE(take_snapshot());
  std::copy_n(page, kPrizes, moved.begin());
  ASSERT_EQ(ftruncate(file, 0), 0);
  ASSERT_EQ(ftruncate(file, kPageBytes), 0);
  finish_cycle();
  EXPECT_EQ(destroyed, 0);
  keep_alive(moved.data());
  close(file);
}

TEST(Memory, OfTheHeapThatAFileBacksRulesSnapshotsOut) {
  if (passes_alone("leaks=keep")) return;
  const int file = memfd_create("backing", 0);
  ASSERT_EQ(ftruncate(file, kPageBytes), 0);
  ASSERT_NE(mmap(page_in_heap(), kPageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file, 0), MAP_FAILED);
  EXPECT_FALSE(take_snapshot());
  finish_failed_cycle();
}

TEST(Memory, ThatIsKeptOutOfForksCounts) {
  for (const int advice : {MADV_DONTFORK, MADV_WIPEONFORK}) {
    Counted** page = map_page(MAP_PRIVATE);
    ASSERT_EQ(madvise(page, kPageBytes, advice), 0);
    expect_a_cycle_to_keep_what_is_in(page);
  }
}

TEST(Memory, WithUnseenAdviceFailsOneCycleAndThenCounts) {
  for (const int advice : {MADV_DONTFORK, MADV_WIPEONFORK}) {
    Counted** page = map_page(MAP_PRIVATE);
    expect_a_cycle_to_keep_what_is_in(page);
    advise_unseen(page, advice);
    const std::atomic<int>& destroyed = put_prizes(page);
    ASSERT_TRUE(take_snapshot());
    finish_failed_cycle();
    EXPECT_EQ(destroyed, 0);
    expect_a_cycle_to_keep_what_is_in(page);
  }
}

TEST(Memory, OfTheHeapWithAdviceRulesSnapshotsOutWhileThatLasts) {
  for (const auto& [advice, undoing] : {std::pair(MADV_DONTFORK, MADV_DOFORK), {MADV_WIPEONFORK, MADV_KEEPONFORK}}) {
    Counted** page = page_in_heap();
    expect_a_cycle_to_keep_what_is_in(page);
    advise_unseen(page, advice);
    const std::atomic<int>& destroyed = put_prizes(page);
    ASSERT_TRUE(take_snapshot());
    finish_failed_cycle();
    EXPECT_EQ(destroyed, 0);
    EXPECT_FALSE(take_snapshot());
    finish_collection();
    ASSERT_EQ(madvise(page, kPageBytes, undoing), 0);
    expect_a_cycle_to_keep_what_is_in(page);
  }
}

TEST(Memory, ThatIsPointerFreeCountsIfItIsAFiberStack) {
  constexpr Bytes kSize = 6_MiB;
  ucontext_t fiber{};
  char* stack = gc_new_array<char>(kSize);
  fiber.uc_stack = {stack, 0, kSize};
  makecontext(
      &fiber, [] {}, 0);
  expect_a_cycle_to_keep_what_is_in(reinterpret_cast<Counted**>(stack + kSize / 2));
  keep_alive(stack);
}

TEST(Memory, ThatIsPointerFreeCountsIfAThreadHasLeftItForAFiber) {
  constexpr Bytes kSize = 8_MiB;
  static std::atomic<std::atomic<int>*> destroyed;
  static std::atomic<bool> is_on_fiber, may_return;
  const auto body = [](void*) -> void* {
    static std::array<char, 256_KiB> fiber_stack;
    // The prizes lie in the middle of the stack, so that a whole huge page is around them.
    std::array<Counted*, kSize / 2 / sizeof(Counted*)> locals;
    destroyed = &put_prizes(locals.data());
    ucontext_t home{}, fiber{};
    getcontext(&fiber);
    fiber.uc_stack = {fiber_stack.data(), 0, fiber_stack.size()};
    fiber.uc_link = &home;
    const auto wait = [] {
      is_on_fiber = true;
      while (!may_return) std::this_thread::yield();
    };
    makecontext(&fiber, wait, 0);
    swapcontext(&home, &fiber);
    keep_alive(locals.data());
    return nullptr;
  };
  char* stack = gc_new_array<char>(kSize);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstack(&attributes, stack, kSize), 0);
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, body, nullptr), 0);
  while (!is_on_fiber) std::this_thread::yield();
  EXPECT_TRUE(take_snapshot());
  finish_cycle();
  EXPECT_EQ(*destroyed, 0);
  may_return = true;
  pthread_join(thread, nullptr);
  keep_alive(stack);
}

TEST(Memory, ThatTheSnapshotLeftOutStillReachesTheProgramsChildren) {
  constexpr Bytes kSize = 6_MiB;
  auto* bytes = static_cast<char*>(std::memset(gc_new_array<char>(kSize), 1, kSize));
  ASSERT_TRUE(take_snapshot());
  EXPECT_EXIT(_exit(std::count(bytes, bytes + kSize, 1) == kSize ? 0 : 1), testing::ExitedWithCode(0), "");
  finish_cycle();
}

}  // namespace
}  // namespace gleaner::test
