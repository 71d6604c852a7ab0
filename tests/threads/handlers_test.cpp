// Signal handlers that allocate or jump away, and threads that come and go.

#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <csetjmp>
#include <csignal>

#include "platform/x86_64/syscall.hpp"
#include "tests/threads/common.hpp"

namespace gleaner::test {
namespace {

struct Cell {
  Cell* next;
  std::uint64_t value;
};

/// Builds a list, and a malloc block beside it, and says whether both came out whole.
bool allocates_soundly(std::uint64_t length) {
  Cell* list = nullptr;
  auto* block = static_cast<volatile std::uint64_t*>(std::malloc(sizeof(Cell)));
  *block = length;
  for (std::uint64_t value = 1; value <= length; ++value) list = gc_new<Cell>(list, value);
  const bool block_is_whole = *block == length;
  std::free(const_cast<std::uint64_t*>(block));
  for (; list != nullptr && list->value == length; list = list->next) --length;
  return block_is_whole && list == nullptr && length == 0;
}

/// Sends SIGALRM to the calling thread every 100 microseconds.
class Ticker {
 public:
  explicit Ticker(void (*handler)(int)) : previous_(signal(SIGALRM, handler)) {
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGALRM;
    event._sigev_un._tid = gettid();
    const itimerspec often{{0, 100'000}, {0, 100'000}};
    EXPECT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer_), 0);
    timer_settime(timer_, 0, &often, nullptr);
  }
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;
  ~Ticker() {
    timer_delete(timer_);
    signal(SIGALRM, previous_);
  }

 private:
  void (*previous_)(int);
  timer_t timer_{};
};

TEST(Handlers, MayAllocateWhereverTheyStrike) {
  if (passes_alone("collect_every=256k")) return;
  static std::atomic<int> ticks, faults;
  const std::uint64_t before = collections();
  const Ticker ticker([](int) {
    faults += allocates_soundly(41) ? 0 : 1;
    ++ticks;
  });
  for (std::uint64_t round = 0; ticks < 2000 || collections() < before + 20; ++round) {
    ASSERT_TRUE(allocates_soundly(round % 7));
    if (round % 1000 == 0) safe_region([] { usleep(20); });
  }
  EXPECT_EQ(faults, 0);
}

TEST(Handlers, MayJumpOutOfTheAllocatorAndOfBlockingCalls) {
  if (passes_alone("")) return;
  static sigjmp_buf place;
  static std::atomic<bool> armed;
  static std::atomic<int> jumps;
  const BusyCollector collector;
  const std::uint64_t before = collections();
  const Ticker ticker([](int) {
    if (!armed.exchange(false)) return;
    ++jumps;
    siglongjmp(place, 1);
  });
  while (jumps < 1000 || collections() < before + 20) {
    if (sigsetjmp(place, 1) == 0) {
      armed = true;
      for (;;) jumps % 2 == 0 ? void(pause()) : void(allocates_soundly(3));
    }
    ASSERT_TRUE(allocates_soundly(100));
  }
}

TEST(Handlers, GetQueuedSignalsOnceAndInOrder) {
  constexpr int kSignals = 2000;
  static std::atomic<int> next, faults;
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t* info, void*) { faults += info->si_int == next++ ? 0 : 1; };
  sigaction(SIGRTMIN, &action, nullptr);
  const std::jthread sender([receiver = pthread_self()] {
    for (int sent = 0; sent < kSignals; ++sent) {
      if (sent % 64 == 63) collect_fully();
      while (sent - next > 8) usleep(50);
      EXPECT_EQ(pthread_sigqueue(receiver, SIGRTMIN, {sent}), 0);
    }
  });
  while (next < kSignals) ASSERT_TRUE(allocates_soundly(0));
  EXPECT_EQ(faults, 0);
}

void expect_child_collects() {
  const pid_t child = fork();
  if (child == 0) {
    const std::uint64_t before = stats().full_collections;
    bool sound = false;
    std::thread([&] {
      collect();
      sound = allocates_soundly(1000);
    }).join();
    _exit(sound && stats().full_collections > before ? 0 : 1);
  }
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST(Churn, ThreadsStartAndExitDuringPausesAndForks) {
  if (passes_alone("collect_every=256k,verify=on")) return;
  std::atomic<int> detached{0};
  const auto churn = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      ++detached;
      std::thread([&] {
        EXPECT_TRUE(allocates_soundly(500));
        --detached;
      }).detach();
      std::thread([] { EXPECT_TRUE(allocates_soundly(3000)); }).join();
    }
  };
  {
    const std::jthread first(churn), second(churn);
    for (int round = 0; round < 40; ++round) {
      collect_fully();
      expect_child_collects();
    }
  }
  while (detached != 0) usleep(100);
  EXPECT_EQ(stats().skipped_collections, 0U);
}

TEST(Churn, AChildThatSkipsTheForkHandlersDoesNotWaitForItsParentsPause) {
  const std::jthread collector([](const std::stop_token& stop) {
    while (!stop.stop_requested()) collect_fully();
  });
  for (int round = 0; round < 300; ++round) {
    const long child = platform::raw_syscall(SYS_fork);
    if (child == 0) {
      // The kernel ends a child that hangs, whatever signals it blocks.
      sigevent event{};
      event.sigev_signo = SIGKILL;
      int timer = 0;
      const itimerspec limit{{}, {20, 0}};
      platform::raw_syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer);
      platform::raw_syscall(SYS_timer_settime, timer, 0, &limit, nullptr);
      usleep(1);
      _exit(0);
    }
    int status = 0;
    ASSERT_EQ(waitpid(static_cast<pid_t>(child), &status, 0), child);
    ASSERT_EQ(status, 0) << "in round " << round;
  }
}

}  // namespace
}  // namespace gleaner::test
