// safe_region, and the blocking calls that are safe regions by themselves.

#include <linux/io_uring.h>
#include <poll.h>

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <stdexcept>

#include "platform/x86_64/syscall.hpp"
#include "tests/threads/common.hpp"

namespace gleaner::test {
namespace {

/// No wrapper sees this, and no pause makes a region of it.
void await_unseen(const Pipe& pipe) {
  char byte = 0;
  platform::raw_syscall(SYS_read, pipe.read_end(), &byte, 1);
}

TEST(SafeRegion, GivesAnyKindOfResult) {
  int calls = 0;
  safe_region([&] { ++calls; });
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(safe_region([] { return 2.5L; }), 2.5L);
  EXPECT_EQ(&safe_region([&]() -> int& { return calls; }), &calls);
  EXPECT_EQ(*safe_region([] { return std::make_unique<int>(7); }), 7);
  EXPECT_EQ(safe_region(getpid), getpid());
  struct Anchored {
    Anchored() = default;
    Anchored(Anchored&&) = delete;
    const Anchored* self = this;
  };
  const Anchored anchored = safe_region([] { return Anchored(); });
  EXPECT_EQ(anchored.self, &anchored);
}

TEST(SafeRegion, LetsItsThreadSleepAndKeepsWhatItHolds) {
  const Pipe pipe;
  std::atomic<int>& destroyed = new_counter();
  const Sleeper sleeper([&] {
    const Counted* held = gc_new<Counted>(destroyed);
    safe_region([&] {
      safe_region([] {});
      await_unseen(pipe);
    });
    EXPECT_TRUE(held->intact());
  });
  EXPECT_TRUE(sleeper.sleeps_through_collection());
  EXPECT_EQ(destroyed, 0);
  pipe.post();
}

TEST(SafeRegion, EndsWithItsCallAnExceptionOrAnAllocation) {
  const Pipe pipe;
  const auto thrown = std::make_exception_ptr(std::runtime_error("thrown"));
  const std::function<void()> ways[] = {[&] {
                                          safe_region([] {});
                                          await_unseen(pipe);
                                        },
                                        [&] {
                                          EXPECT_THROW(safe_region([&] { std::rethrow_exception(thrown); }),
                                                       std::runtime_error);
                                          await_unseen(pipe);
                                        },
                                        [&] {
                                          const auto allocate = [] { keep_alive(gc_new<long>()); };
                                          allocate();  // The next one would take the inline path.
                                          safe_region([&] {
                                            allocate();
                                            await_unseen(pipe);
                                          });
                                        }};
  for (const auto& way : ways) {
    const Sleeper sleeper(way);
    EXPECT_FALSE(sleeper.sleeps_through_collection()) << &way - ways;
    pipe.post();
  }
}

TEST(SafeRegion, IsLeftForAHandlerAndEnteredAgain) {
  static const Pipe pipe;
  static const Pipe in_handler;
  static std::atomic<bool> handling;
  const auto previous = signal(SIGUSR1, [](int) {
    handling = true;
    await_unseen(in_handler);
    handling = false;
  });
  Sleeper sleeper([] { safe_region([] { await_unseen(pipe); }); });
  pthread_kill(sleeper.handle(), SIGUSR1);
  while (!handling) usleep(100);
  sleeper.wait_until_asleep();
  EXPECT_FALSE(sleeper.sleeps_through_collection());
  in_handler.post();
  while (handling) usleep(100);
  sleeper.wait_until_asleep();
  EXPECT_TRUE(sleeper.sleeps_through_collection());
  pipe.post();
  signal(SIGUSR1, previous);
}

TEST(SafeRegion, BlockingCallsAreRegions) {
  const Pipe pipe;
  std::mutex mutex;
  std::condition_variable changed;
  bool done = false;
  const auto await_readable = [&] {
    pollfd entry{pipe.read_end(), POLLIN, 0};
    EXPECT_EQ(poll(&entry, 1, -1), 1);
  };
  const Sleeper polling(await_readable);
  const Sleeper joining([&] { std::thread(await_readable).join(); });
  const Sleeper waiting([&] {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return done; });
  });
  for (const Sleeper* sleeper : {&polling, &joining, &waiting}) {
    sleeper->wait_until_asleep();
    EXPECT_TRUE(sleeper->sleeps_through_collection());
  }
  pipe.post();
  const std::lock_guard lock(mutex);
  done = true;
  changed.notify_one();
}

TEST(SafeRegion, AThreadBlockedInsideLibcIsWokenOnlyOnce) {
  std::mutex mutex;
  mutex.lock();
  std::atomic<int>& destroyed = new_counter();
  const Sleeper sleeper([&] {
    const Counted* held = gc_new<Counted>(destroyed);
    const std::lock_guard lock(mutex);
    EXPECT_TRUE(held->intact());
  });
  collect_fully();
  sleeper.wait_until_asleep();
  EXPECT_TRUE(sleeper.sleeps_through_collection());
  EXPECT_EQ(destroyed, 0);
  mutex.unlock();
}

TEST(SafeRegion, APauseDoesNotWaitForTheKernelsOwnThreads) {
  io_uring_params ring{};
  if (close(static_cast<int>(syscall(SYS_io_uring_setup, 4, &ring))) != 0) GTEST_SKIP() << "io_uring is not available";
  if (passes_alone("")) return;
  ring = {};
  ring.flags = IORING_SETUP_SQPOLL;
  ASSERT_GE(syscall(SYS_io_uring_setup, 4, &ring), 0);
  collect_fully();
}

TEST(SafeRegion, AThreadThatNeverAnswersCostsACollectionAndNothingElse) {
  if (passes_alone("")) return;
  const Pipe pipe;
  {
    const Sleeper deaf([&] {
      const Word all = ~Word{0};
      platform::raw_syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, nullptr, sizeof all);
      await_unseen(pipe);
    });
    const statistics before = stats();
    collect();
    EXPECT_EQ(stats().full_collections, before.full_collections);
    EXPECT_GT(stats().skipped_collections, before.skipped_collections);
    pipe.post();
  }
  collect_fully();
}

}  // namespace
}  // namespace gleaner::test
