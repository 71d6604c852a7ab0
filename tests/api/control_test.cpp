// The calls by which a program decides when the collector works, and with which options.
#include <sys/mman.h>
#include <sys/wait.h>

#include <optional>

#include "tests/api/common.hpp"

namespace gleaner::test {
namespace {

using namespace std::chrono_literals;

void drop_counted(std::atomic<int>& destroyed, int count) {
  leaving_no_trace([&] {
    for (int i = 0; i < count; ++i) gc_new<Counted>(destroyed);
  });
}

TEST(Control, NoPauseHoldsForOtherThreadsUntilTheLastGuardEnds) {
  if (passes_alone("young_size=2m")) return;
  make_garbage_until([] { return collections() > 0; });
  std::optional<no_pause> outer(std::in_place);
  const std::uint64_t before = stats().pauses;
  std::thread([] {
    make_garbage(64_MiB);
    const no_pause inner;
    make_garbage(1_MiB);
  }).join();
  EXPECT_EQ(stats().pauses, before);
  outer.reset();
  EXPECT_GT(stats().pauses, before);
}

TEST(Control, NoPauseGivesWayToCollectAndToTheLimit) {
  if (passes_alone("max_heap=32m")) return;
  const Link* list = make_list(10'000);
  const no_pause guard;
  collect_fully();
  make_garbage(128_MiB);
  EXPECT_GT(collections(), 3U);
  EXPECT_TRUE(is_whole(list, 10'000));
}

TEST(Control, RacingPausesNeverFallInsideAGuard) {
  if (passes_alone("young_size=1m")) return;
  const Link* list = make_list(1'000'000);
  std::atomic<bool> done = false;
  std::thread allocator([&] {
    while (!done) make_garbage(64_KiB);
  });
  for (const std::uint64_t goal = stats().pauses + 30; stats().pauses < goal; std::this_thread::sleep_for(50us)) {
    const no_pause guard;
    const std::uint64_t before = stats().pauses;
    make_garbage(32_KiB);
    EXPECT_EQ(stats().pauses, before);
  }
  done = true;
  allocator.join();
  EXPECT_TRUE(is_whole(list, 1'000'000));
}

TEST(Control, AChildProcessForgetsTheGuardsOfOtherThreads) {
  if (passes_alone("young_size=2m")) return;
  const no_pause guard;
  std::thread([] {
    const pid_t child = fork();
    if (child == 0) {
      const std::uint64_t before = stats().pauses;
      make_garbage(64_MiB);
      _exit(stats().pauses > before ? 0 : 1);
    }
    int status = -1;
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }).join();
}

TEST(Control, CollectForAloneReclaimsYoungAndOldGarbage) {
  if (passes_alone("")) return;
  constexpr std::size_t kLists = 512, kLength = 512;
  auto* lists = gc_new_array<Link*>(kLists);
  Bytes largest = 0;
  for (std::size_t frame = 0; frame < 1000; ++frame) {
    const no_pause guard;  // With it, no pause can start outside collect_for(), however slow the machine is.
    for (std::size_t i = 0; i < 16; ++i) lists[(frame * 16 + i) % kLists] = make_list(kLength);
    make_garbage(128_KiB);
    while (!collect_for(3ms)) {
    }
    largest = std::max<Bytes>(largest, stats().heap_bytes);
  }
  EXPECT_LT(largest, 96_MiB) << "250 MiB were allocated, and 4 MiB are live";
  for (std::size_t i = 0; i < kLists; ++i) EXPECT_TRUE(is_whole(lists[i], kLength));
}

TEST(Control, CollectForTakesAnyDuration) {
  if (passes_alone("young_size=2m")) return;
  const no_pause guard;
  make_garbage(16_MiB);
  const std::uint64_t before = stats().pauses;
  EXPECT_FALSE(collect_for(-1s));
  EXPECT_FALSE(collect_for(0ms));
  EXPECT_EQ(stats().pauses, before);
  EXPECT_TRUE(collect_for(std::chrono::hours::max()));
  EXPECT_GT(stats().pauses, before);
  EXPECT_TRUE(collect_for(0.5s));
}

TEST(Control, BoundedRunDestructorsLeavesTheRestForLater) {
  if (passes_alone("destructors=manual")) return;
  struct Slow {
    ~Slow() { std::this_thread::sleep_for(1ms); }
  };
  leaving_no_trace([] {
    for (int i = 0; i < 100; ++i) gc_new<Slow>();
  });
  collect_fully();
  const std::size_t first = run_destructors(5ms);
  EXPECT_LE(first, 5U);
  collect_and_reuse();
  EXPECT_EQ(run_destructors(std::chrono::seconds::max()), 100 - first);
  EXPECT_EQ(stats().destructors_run, 100U);
}

TEST(Control, StopDestructorsWaitsForTheRunningOneAndStartsNoMore) {
  if (passes_alone("")) return;
  static std::atomic<int> started, ended;
  static std::atomic<bool> may_end;
  struct Blocking {
    ~Blocking() {
      ++started;
      while (!may_end) std::this_thread::sleep_for(1ms);
      ++ended;
    }
  };
  leaving_no_trace([] {
    for (int i = 0; i < 10; ++i) gc_new<Blocking>();
  });
  std::thread collector(collect);
  while (started == 0) std::this_thread::sleep_for(1ms);
  EXPECT_FALSE(stop_destructors(10ms));
  may_end = true;
  EXPECT_TRUE(stop_destructors(1min));
  EXPECT_EQ(ended, 1);
  collector.join();
  collect_fully();
  EXPECT_EQ(started, 1);
  configure("destructors=thread");
  collect_fully();
  EXPECT_EQ(ended, 10);
}

TEST(Control, ExternalBytesBoundTheMemoryThatDeadObjectsOwn) {
  if (passes_alone("destructors=manual")) return;
  constexpr std::ptrdiff_t kOwned = 1_MiB;
  static int present;
  struct Texture {
    void* pixels = mmap(nullptr, kOwned, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

    Texture() {
      ++present;
      add_external_bytes(kOwned);
    }
    ~Texture() {
      munmap(pixels, kOwned);
      --present;
      add_external_bytes(-kOwned);
    }
  };
  int most = 0;
  for (int i = 0; i < 600; ++i) {
    gc_new<Texture>();
    run_destructors();
    most = std::max(most, present);
  }
  EXPECT_LT(most, 200);
}

std::string refusal_of(std::string_view text) {
  try {
    configure(text);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Control, ConfigureRefusesWhatCannotChangeAndThenChangesNothing) {
  if (passes_alone("")) return;
  for (const std::string name :
       {"leaks=reclaim", "swap_dir=/tmp", "swap_limit=1g", "log=x", "trace=x", "children=off"}) {
    EXPECT_THAT(refusal_of("max_heap=4m," + name),
                testing::AllOf(testing::StartsWith(name.substr(0, name.find('=')) + " cannot change while"),
                               testing::EndsWith("set it in GLEANER_OPTIONS")));
  }
  EXPECT_EQ(refusal_of("max_heap=4m,max_haep=1g"), "there is no option 'max_haep'; the nearest is 'max_heap'");
  EXPECT_THAT(refusal_of("max_heap=4m,min_heap=8m"), testing::HasSubstr("is more than max_heap"));
  EXPECT_EQ(refusal_of("leaks=keep,leaks=auto"), "accepted") << "that is no change";
  EXPECT_EQ(refusal_of(std::string_view("workers=1x").substr(0, 9)), "accepted");
  EXPECT_NO_THROW(keep_alive(gc_new_array<char>(16_MiB)));
}

TEST(Control, ConfigureMovesTheLimitBothWays) {
  if (passes_alone("")) return;
  configure("max_heap=16m");
  EXPECT_THROW(keep_alive(gc_new_array<char>(32_MiB)), std::bad_alloc);
  EXPECT_THROW(keep_alive(new char[32_MiB]), std::bad_alloc);
  configure("max_heap=auto");
  EXPECT_NO_THROW(keep_alive(gc_new_array<char>(32_MiB)));
  EXPECT_EQ(std::string(32_MiB, 'x').back(), 'x');
}

TEST(Control, ConfigureSizesTheYoungGeneration) {
  if (passes_alone("")) return;
  make_garbage(1_MiB);
  configure("min_heap=256m,young_size=200m");
  const std::uint64_t before = collections();
  make_garbage(64_MiB);
  EXPECT_EQ(collections(), before);
  configure("min_heap=auto,young_size=1m");
  make_garbage(64_MiB);
  EXPECT_GT(collections(), before + 1);
}

TEST(Control, ConfigureChangesTheCollectorUnderARunningProgram) {
  if (passes_alone("verify=on,young_size=1m")) return;
  std::atomic<bool> done = false;
  std::thread worker([&] {
    std::array<Link*, 64> lists{};
    for (std::size_t turn = 0; !done; ++turn) {
      Link*& list = lists[turn % lists.size()];
      EXPECT_TRUE(list == nullptr || is_whole(list, 2000));
      list = make_list(2000);
    }
  });
  for (const std::string name : {"g1", "serial", "cms", "parallel", "g1", "parnew", "cms"}) {
    configure("collector=" + name + (name.size() % 2 == 0 ? ",workers=3" : ",workers=1"));
    for (const std::uint64_t goal = collections() + 4; collections() < goal;) std::this_thread::sleep_for(1ms);
  }
  done = true;
  worker.join();
}

TEST(Control, ConfigureMovesDestructorsBetweenThreads) {
  if (passes_alone("destructors=manual")) return;
  std::atomic<int>& destroyed = new_counter();
  drop_counted(destroyed, 100);
  collect_fully();
  EXPECT_EQ(destroyed, 0);
  configure("destructors=thread,destructor_threads=3");
  collect_fully();
  EXPECT_EQ(destroyed, 100);
  configure("destructor_threads=1");
  drop_counted(destroyed, 100);
  collect_fully();
  EXPECT_EQ(destroyed, 200);
  configure("destructors=manual");
  drop_counted(destroyed, 100);
  collect_fully();
  EXPECT_EQ(run_destructors(), 100U);
}

TEST(Control, ConfigureNamesTheDump) {
  if (passes_alone("")) return;
  const Scratch scratch;
  configure("max_heap=4m,dump_on_oom=" + scratch / "dump");
  EXPECT_THROW(keep_alive(gc_new_array<char>(8_MiB)), std::bad_alloc);
  EXPECT_THAT(read_file(scratch / "dump"), testing::HasSubstr("\"snapshot\""));
}

}  // namespace
}  // namespace gleaner::test
