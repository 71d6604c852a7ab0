// What each option does to a running program.
#include "tests/api/common.hpp"

namespace gleaner::test {
namespace {

using testing::HasSubstr;

std::size_t thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), std::filesystem::directory_iterator());
}

TEST(Options, MinHeapPutsOffCollections) {
  if (passes_alone("min_heap=256m,young_size=200m")) return;
  make_garbage(100_MiB);
  EXPECT_EQ(collections(), 0U);
  make_garbage_until([] { return collections() > 0; });
}

TEST(Options, MaxHeapCollectsThenThrowsAndTheProgramCarriesOn) {
  if (passes_alone("max_heap=48m")) return;
  make_garbage(150_MiB);
  for (const Bytes size : {64UL, 40_KiB, 3_MiB}) {
    leaving_no_trace([size] {
      void** chain = nullptr;
      Bytes held = 0;
      const auto fill = [&] {
        for (; held < 100_MiB; held += size) {
          void** next = gc_new_array<void*>(size / sizeof(void*) - 1);
          next[0] = chain;
          chain = next;
        }
      };
      bool threw = false;
      try {
        fill();
      } catch (const std::bad_alloc&) {
        threw = true;
      }
      keep_alive(chain);
      gc_delete(chain);  // Room for the report.
      EXPECT_TRUE(threw);
      EXPECT_GT(held, 28_MiB) << size;
      EXPECT_LE(held, 48_MiB) << size;
    });
  }
  EXPECT_TRUE(is_whole(make_list(500'000), 500'000));
  EXPECT_LT(status_bytes("VmHWM:"), 80_MiB);
}

TEST(Options, MaxHeapLimitsMallocAndNew) {
  if (passes_alone("max_heap=48m")) return;
  errno = 0;
  void* volatile block = std::malloc(100_MiB);
  EXPECT_EQ(block, nullptr);
  EXPECT_EQ(errno, ENOMEM);
  EXPECT_THROW(keep_alive(new char[100_MiB]), std::bad_alloc);
  EXPECT_EQ(std::string(10_MiB, 'x').back(), 'x');
}

TEST(Options, WorkersSetsTheThreadsOfAPause) {
  if (passes_alone("collector=parallel,workers=6")) return;
  const Link* list = make_list(64_MiB / sizeof(Link));
  collect_fully();
  EXPECT_GE(thread_count(), 6U);
  EXPECT_TRUE(is_whole(list, 64_MiB / sizeof(Link)));
}

TEST(Options, ASmallProgramStaysOneThread) {
  if (passes_alone("workers=6")) return;
  const Link* list = make_list(1000);
  collect_and_reuse();
  EXPECT_EQ(thread_count(), 1U);
  EXPECT_TRUE(is_whole(list, 1000));
}

TEST(Options, DestructorsHaveTheirOwnThreadByDefault) {
  static std::atomic<pid_t> ran_on;
  leaving_no_trace([] { when_reclaimed(gc_new<Link>(), [] { ran_on = gettid(); }); });
  collect_fully();
  EXPECT_NE(ran_on, 0);
  EXPECT_NE(ran_on, gettid());
}

TEST(Options, ManualDestructorsWaitForTheProgram) {
  if (passes_alone("destructors=manual")) return;
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] {
    for (int i = 0; i < 100; ++i) gc_new<Counted>(destroyed);
  });
  make_garbage_until([before = collections()] { return collections() > before + 2; });
  EXPECT_EQ(destroyed, 0);
  collect_fully();
  run_destructors();
  EXPECT_EQ(destroyed, 100);
  EXPECT_EQ(run_destructors(), 0U);
}

TEST(Options, LogHasALineForEachCollection) {
  if (is_rerun()) {
    for (int i = 0; i < 3; ++i) collect_fully();
    std::printf("pid %d\n", getpid());
    return;
  }
  const Scratch scratch;
  const Outcome outcome = rerun("log=" + scratch / "gc %p.log");
  const std::string pid = std::to_string(std::stoi(outcome.out.substr(outcome.out.find("pid ") + 4)));
  std::istringstream log(read_file(scratch / ("gc " + pid + ".log")));
  int pauses = 0;
  for (std::string line; std::getline(log, line);) pauses += line.find(" ms") != std::string::npos ? 1 : 0;
  EXPECT_EQ(pauses, 3) << log.str();
}

TEST(Options, CollectEveryForcesCollections) {
  if (passes_alone("collector=serial,collect_every=256k")) return;
  const Link* list = make_list(8_MiB / sizeof(Link));
  EXPECT_GE(collections(), 16U);
  EXPECT_TRUE(is_whole(list, 8_MiB / sizeof(Link)));
}

TEST(Options, VerifyCatchesAPlantedFault) {
  if (is_rerun()) {
    std::array<Link*, 1000> lists{};
    for (Link*& list : lists) list = make_list(100);
    for (int i = 0; i < 20; ++i) collect();
    keep_alive(&lists);
    return;
  }
  const Outcome outcome = rerun("verify=on,fault=missed_root");
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("verify"));
}

TEST(Options, AWrongOneStopsTheProgramBeforeItStarts) {
  const Outcome outcome = rerun("max_haep=1g");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_EQ(outcome.out, "");
  EXPECT_EQ(outcome.err, "gleaner: GLEANER_OPTIONS: there is no option 'max_haep'; the nearest is 'max_heap'\n");
}

TEST(Options, ALinkedProgramKeepsItsMallocBlocksEvenWhenAlsoPreloaded) {
  if (!is_rerun()) setenv("LD_PRELOAD", GLEANER_LIBRARY, 1);
  const bool done = passes_alone("quarantine=0");
  unsetenv("LD_PRELOAD");
  if (done) return;
  leaving_no_trace([] {
    for (int i = 0; i < 10'000; ++i) keep_alive(std::malloc(1000));
  });
  for (int i = 0; i < 3; ++i) collect_fully();
  EXPECT_GT(stats().live_bytes, 9_MiB);
}

}  // namespace
}  // namespace gleaner::test
