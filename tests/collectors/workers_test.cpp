// The paths that need several workers, or a heap so large that they share the kernel's report of written pages.
#include <sys/resource.h>

#include <filesystem>
#include <random>

#include "tests/support/collecting.hpp"
#include "tests/support/rerun.hpp"

namespace gleaner::test {
namespace {

using namespace std::chrono_literals;

struct Tree {
  Tree* left;
  Tree* right;
  long value;
};

Tree* make_tree(int depth) {
  return depth == 0 ? nullptr : gc_new<Tree>(make_tree(depth - 1), make_tree(depth - 1), long{depth});
}

/// The number of nodes that are at the height which their values say.
long count_intact(const Tree* tree, int depth) {
  if (tree == nullptr || tree->value != depth) return 0;
  return 1 + count_intact(tree->left, depth - 1) + count_intact(tree->right, depth - 1);
}

/// How long the collector's helper threads have run.
Duration helpers_time() {
  Duration::rep total = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    Duration::rep own = 0;
    std::ifstream(task.path() / "comm") >> name;
    std::ifstream(task.path() / "schedstat") >> own;
    total += name == "gleaner-worker" ? own : 0;
  }
  return Duration(total);
}

constexpr int kDepth = 20;
constexpr long kNodes = (1L << kDepth) - 1;

TEST(Workers, HelpersMarkInAPause) {
  if (passes_alone("collector=parallel,workers=4")) return;
  const Tree* tree = make_tree(kDepth);
  const Duration before = helpers_time();
  for (int round = 0; round < 20; ++round) collect_fully();
  EXPECT_GT(helpers_time() - before, 10ms);
  EXPECT_EQ(count_intact(tree, kDepth), kNodes);
}

TEST(Workers, SeveralMarkBesideAProgramThatMovesSubtrees) {
  if (passes_alone("workers=1,concurrent_workers=3,verify=on,snapshots=off,start_occupancy=1")) return;
  Tree* tree = make_tree(kDepth);
  std::minstd_rand random(1);
  const auto pick = [&]() -> Tree*& {
    Tree** place = &tree;
    for (int level = 0; level < kDepth / 2; ++level) place = random() % 2 == 0 ? &(*place)->left : &(*place)->right;
    return *place;
  };
  const Duration before = helpers_time();
  const std::uint64_t goal = stats().concurrent_cycles + 4;
  make_garbage_until([&] {
    for (int move = 0; move < 20; ++move) std::swap(pick(), pick());
    pick() = make_tree(kDepth / 2);
    return stats().concurrent_cycles >= goal;
  });
  EXPECT_GT(helpers_time() - before, 1ms) << "pauses have one worker, so the helpers ran only in the cycles";
  EXPECT_EQ(count_intact(tree, kDepth), kNodes);
}

TEST(Workers, ShareTheHarvestOfALargeHeapAndMissNoPage) {
  if (passes_alone("workers=4,young_size=8m,min_heap=2g")) return;
  constexpr std::size_t kPerPage = kPageBytes / sizeof(Tree*), kPages = 600_MiB / kPageBytes, kRounds = 8;
  Tree** table = gc_new_array<Tree*>(kPages * kPerPage);
  collect_fully();
  const std::uint64_t whole = stats().full_collections + stats().concurrent_cycles;
  // Each block gets a write in some round, so those at the ends of the workers' shares do too.
  constexpr std::size_t kStride = 8;
  for (std::size_t round = 0; round < kRounds; ++round) {
    for (std::size_t page = round * kStride + round; page < kPages; page += kRounds * kStride)
      table[page * kPerPage] = gc_new<Tree>(nullptr, nullptr, static_cast<long>(page));
    provoke(&statistics::young_collections, 2);
  }
  EXPECT_EQ(stats().full_collections + stats().concurrent_cycles, whole);
  for (std::size_t round = 0; round < kRounds; ++round) {
    for (std::size_t page = round * kStride + round; page < kPages; page += kRounds * kStride)
      ASSERT_EQ(table[page * kPerPage]->value, page);
  }
}

constexpr std::size_t kArrayPages = 64_MiB / kPageBytes;

/// Rewrites each page of an array of `filler` between young collections, and gives the faults of the last round.
long faults_of_rewriting(Tree* filler) {
  constexpr std::size_t kPerPage = kPageBytes / sizeof(Tree*), kPages = kArrayPages;
  Tree** array = gc_new_array<Tree*>(kPages * kPerPage);
  std::fill_n(array, kPages * kPerPage, filler);
  const auto faults = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
  };
  long in_last_round = 0;
  for (long round = 0; round < 20; ++round) {
    const long before = faults();
    for (std::size_t page = 0; page < kPages; ++page) array[page * kPerPage + 1] = array[0];
    in_last_round = faults() - before;
    array[kPages / 2 * kPerPage] = gc_new<Tree>(nullptr, nullptr, round);
    provoke(&statistics::young_collections, 2);
    EXPECT_EQ(array[kPages / 2 * kPerPage]->value, round);
  }
  return in_last_round;
}

TEST(FaultStorms, AnArrayThatIsRewrittenAgainAndAgainIsLeftUnprotectedAndStillScanned) {
  if (passes_alone("young_size=4m,min_heap=1g")) return;
  EXPECT_LT(faults_of_rewriting(nullptr), kArrayPages / 16);
}

TEST(FaultStorms, AnArrayFullOfPointersStaysProtectedSoThatPausesStayShort) {
  if (passes_alone("young_size=4m,min_heap=1g")) return;
  EXPECT_GT(faults_of_rewriting(gc_new<Tree>()), kArrayPages / 2);
}

}  // namespace
}  // namespace gleaner::test
