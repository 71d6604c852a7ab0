// When destructors run, and when they must not.
#include <dlfcn.h>
#include <sys/wait.h>

#include <functional>
#include <mutex>
#include <span>

#include "tests/api/common.hpp"

namespace gleaner::test {
namespace {

struct OnDestruction {
  std::function<void()> action;
  ~OnDestruction() { action(); }
};

TEST(Destructors, RunOnceInCyclesWithNeighboursStillReadable) {
  struct Member {
    Counted counted;
    Member* next = nullptr;
    Link* list = make_list(10);
    explicit Member(std::atomic<int>& destroyed) : counted(destroyed) {}
    ~Member() {
      make_garbage(1_KiB);
      EXPECT_TRUE(is_whole(next->list, 10));
    }
  };
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] {
    auto* first = gc_new<Member>(destroyed);
    first->next = first;
    for (int i = 1; i < 2000; ++i) {
      auto* member = gc_new<Member>(destroyed);
      member->next = std::exchange(first->next, member);
    }
  });
  for (int round = 0; round < 3; ++round) {
    collect_and_reuse();
    EXPECT_EQ(destroyed, 2000);
  }
}

TEST(Destructors, MayDeleteObjectsThatAreQueuedRunningOrDestroyed) {
  constexpr std::size_t kCount = 1000;
  static std::array<int, kCount> runs;
  struct Peer {
    std::size_t number = 0;
    Peer* other = nullptr;
    ~Peer() {
      ++runs[number];
      const std::size_t deleted = other->number;
      gc_delete(other);
      EXPECT_EQ(runs[deleted], 1) << "gc_delete left the destructor for later";
    }
  };
  runs = {};
  leaving_no_trace([] {
    auto** peers = gc_new_array<Peer*>(kCount);
    for (std::size_t number = 0; number < kCount; ++number) peers[number] = gc_new<Peer>(number);
    // Each deletes itself, a neighbour or a distant one, on either side.
    constexpr std::array<std::size_t, 5> kDistances{0, 1, kCount - 1, 301, kCount - 301};
    for (std::size_t number = 0; number < kCount; ++number)
      peers[number]->other = peers[(number + kDistances[number / 3 % kDistances.size()]) % kCount];
  });
  for (int round = 0; round < 2; ++round) {
    collect_and_reuse();
    EXPECT_THAT(runs, testing::Each(1));
  }
}

TEST(Destructors, RunOnceThoughTheProgramDeletesObjectsThatOneHasBroughtBack) {
  constexpr std::size_t kCount = 200;
  static std::array<std::atomic<int>, kCount> runs;
  static std::atomic<bool> may_go_on;
  struct Member;
  static std::atomic<Member**> brought_back;
  struct Member {
    std::size_t number = 0;
    Member** all = nullptr;
    ~Member() {
      ++runs[number];
      if (brought_back.exchange(all) == nullptr) may_go_on.wait(false);
    }
  };
  leaving_no_trace([] {
    auto** all = gc_new_array<Member*>(kCount);
    for (std::size_t number = 0; number < kCount; ++number) all[number] = gc_new<Member>(number, all);
  });
  const auto delete_every_other = [](std::size_t first) {
    leaving_no_trace([&] {
      while (brought_back == nullptr) std::this_thread::yield();
      for (std::size_t number = first; number < kCount; number += 2) gc_delete(brought_back.load()[number]);
    });
  };
  std::thread collector(collect);
  // One is running, some are in the same batch, and the rest are queued.
  delete_every_other(0);
  may_go_on = true;
  may_go_on.notify_all();
  collector.join();
  collect_and_reuse();
  for (const std::atomic<int>& count : runs) EXPECT_EQ(count, 1);
  delete_every_other(1);
  brought_back = nullptr;
  collect_and_reuse();
  for (const std::atomic<int>& count : runs) EXPECT_EQ(count, 1);
}

TEST(Destructors, NeverRunWhereTheConstructorThrew) {
  static std::atomic<int> constructions_left, built, destroyed;
  struct Fragile : collected {
    Fragile() {
      if (constructions_left-- == 0) throw std::runtime_error("refused");
      ++built;
    }
    ~Fragile() override { ++destroyed; }
  };
  const std::pair<int, void (*)()> cases[] = {{0, [] { gc_new<Fragile>(); }},
                                              {0, [] { keep_alive(new Fragile); }},
                                              {0, [] { gc_new<std::array<Fragile, 9000>>(); }},
                                              {3, [] { gc_new_array<Fragile>(10); }},
                                              {3, [] { keep_alive(new Fragile[10]); }}};
  for (const auto& [successes, make] : cases) {
    constructions_left = successes;
    leaving_no_trace([make = make] { EXPECT_THROW(make(), std::runtime_error); });
    collect_fully();
    EXPECT_EQ(destroyed, built);
  }
}

TEST(Destructors, NeverRunDuringConstruction) {
  struct Slow {
    explicit Slow(std::atomic<int>& destroyed) : counted(destroyed) {
      collect_and_reuse();
      EXPECT_TRUE(counted.intact());
    }
    Counted counted;
  };
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] { gc_new<Slow>(destroyed); });
  collect_fully();
  EXPECT_EQ(destroyed, 1);
}

struct Owner {
  std::vector<std::unique_ptr<Counted>> items;
};

TEST(Destructors, WaitWhileALoopUsesAMemberWhoseOwnerWasDropped) {
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] {
    // Just what the optimiser keeps of `for (auto& item : make()->items)`: two pointers into the vector's buffer.
    std::span<std::unique_ptr<Counted>> items;
    leaving_no_trace([&] {
      auto* owner = gc_new<Owner>();
      for (int i = 0; i < 4; ++i) owner->items.push_back(std::make_unique<Counted>(destroyed));
      items = owner->items;
    });
    for (const auto& item : items) {
      collect_and_reuse();
      ASSERT_EQ(destroyed, 0);
      EXPECT_TRUE(item->intact());
    }
  });
  collect_fully();
  EXPECT_EQ(destroyed, 4);
}

TEST(Destructors, WaitThoughAFailedConstructorLeftAPointerToTheSameMember) {
  struct Fragile : Owner {
    Fragile(std::atomic<int>& destroyed, bool refuse) {
      items.resize(4);
      keep_alive(this);
      if (refuse) throw std::runtime_error("refused");
      items[0] = std::make_unique<Counted>(destroyed);
    }
  };
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] {
    std::span<std::unique_ptr<Counted>> items;
    leaving_no_trace([&] {
      EXPECT_THROW(gc_new<Fragile>(destroyed, true), std::runtime_error);
      items = gc_new<Fragile>(destroyed, false)->items;
    });
    collect_and_reuse();
    ASSERT_EQ(destroyed, 0);
    EXPECT_TRUE(items[0]->intact());
  });
  collect_fully();
  EXPECT_EQ(destroyed, 1);
}

TEST(Destructors, AreNotPutOffByMemoryThatManyShare) {
  struct Sharer {
    std::shared_ptr<int> shared;
  };
  const auto shared = std::make_shared<int>(1);
  leaving_no_trace([&] {
    for (int i = 0; i < 1000; ++i) gc_new<Sharer>(shared);
  });
  collect_fully();
  EXPECT_EQ(shared.use_count(), 1);
}

TEST(Destructors, MayAllocateAndCollect) {
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] {
    gc_new<OnDestruction>([&destroyed] {
      const Link* list = make_list(1000);
      collect();
      destroyed += is_whole(list, 1000) ? 1 : 0;
    });
  });
  collect_fully();
  EXPECT_EQ(destroyed, 1);
}

TEST(DestructorHazards, CollectReturnsThoughADestructorWantsItsCallersLock) {
  static std::mutex lock;
  std::atomic<int>& destroyed = new_counter();
  {
    const std::lock_guard held(lock);
    leaving_no_trace([&] {
      gc_new<OnDestruction>([&destroyed] {
        const std::lock_guard wanted(lock);
        ++destroyed;
      });
    });
    collect_fully();
    EXPECT_EQ(destroyed, 0);
  }
  while (destroyed == 0) collect_fully();
}

TEST(DestructorHazards, NoneRunsOnceExitHandlersHaveBegun) {
  if (passes_alone("")) return;
  static std::atomic<bool> exiting, started;
  std::atexit([] {
    exiting = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
  });
  leaving_no_trace([] {
    for (int i = 0; i < 20'000; ++i) {
      gc_new<OnDestruction>([] {
        started = true;
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        if (exiting) _exit(3);
      });
    }
  });
  std::thread(collect).detach();
  while (!started) std::this_thread::yield();
}

/// Counts the runs of some destructors or actions, and blocks the first until the process has forked.
class RunsAcrossFork {
 public:
  void count() {
    if (++runs_ == 1) forked_.wait(false);
  }

  /// Collects on another thread, forks during the first run, and expects that count once the child has called `finish`.
  void expect_in_child(int expected, const std::function<void()>& finish) {
    std::thread collector(collect);
    while (runs_ == 0) std::this_thread::yield();
    const pid_t child = fork();
    if (child == 0) {
      finish();
      _exit(runs_);
    }
    forked_ = true;
    forked_.notify_all();
    collector.join();
    int status = 0;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == expected) << status;
  }

 private:
  std::atomic<int> runs_;
  std::atomic<bool> forked_;
};

TEST(DestructorHazards, AnActionThatWasRunningDoesNotRunAgainInAChild) {
  if (passes_alone("")) return;
  static RunsAcrossFork runs;
  leaving_no_trace([] { when_reclaimed(gc_new<Link>(), [] { runs.count(); }); });
  runs.expect_in_child(1, [] { run_destructors(); });
}

TEST(DestructorHazards, AChildRunsAllButTheOneThatWasRunning) {
  if (passes_alone("")) return;
  constexpr int kCount = 10;
  static RunsAcrossFork runs;
  leaving_no_trace([] {
    for (int i = 0; i < kCount; ++i) gc_new<OnDestruction>([] { runs.count(); });
  });
  runs.expect_in_child(kCount, collect);
}

TEST(DestructorHazards, AChildRunsActionsWithNoCollectionOfItsOwn) {
  using namespace std::chrono_literals;
  if (passes_alone("")) return;
  // This is enough for the collector's threads to start, and too little for a quiet heap to be collected.
  const Link* list = make_list(8_MiB / sizeof(Link));
  static std::atomic<bool> has_run;
  auto* target = gc_new<Link>();
  when_reclaimed(target, [] { has_run = true; });
  collect();
  const pid_t child = fork();
  if (child == 0) {
    collect_for(0ms);  // This starts the threads, which then go to sleep.
    std::this_thread::sleep_for(100ms);
    gc_delete(target);
    for (int naps = 0; naps < 5000 && !has_run; ++naps) std::this_thread::sleep_for(1ms);
    _exit(has_run ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  keep_alive(list);
}

TEST(DestructorHazards, ALibraryMayBeClosedWithSomePending) {
  std::atomic<int>& destroyed = new_counter();
  for (int round = 1; round <= 3; ++round) {
    void* plugin = dlopen(API_PLUGIN, RTLD_NOW);
    ASSERT_NE(plugin, nullptr) << dlerror();
    auto* make_objects = reinterpret_cast<void (*)(int, std::atomic<int>*)>(dlsym(plugin, "make_objects"));
    leaving_no_trace([&] { make_objects(100, &destroyed); });
    ASSERT_EQ(dlclose(plugin), 0);
    collect_and_reuse();
    EXPECT_EQ(destroyed, 100 * round);
  }
}

}  // namespace
}  // namespace gleaner::test
