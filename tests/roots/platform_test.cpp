// The parts under root listing, each alone.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <bitset>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>

#include "platform/descriptor.hpp"
#include "platform/machine.hpp"
#include "platform/process_layout.hpp"
#include "platform/stack_walk.hpp"
#include "platform/write_tracker.hpp"
#include "platform/x86_64/context.hpp"
#include "runtime/base/range_set.hpp"
#include "runtime/roots/clean_roots.hpp"
#include "tests/roots/support.hpp"

namespace gleaner::platform {
namespace {

TEST(RangeSet, AgreesWithABitSet) {
  constexpr std::size_t kSize = 200;
  std::minstd_rand random(1);
  static constinit std::array<runtime::RangeSet, 2> sets;
  for (int trial = 0; trial < 2000; ++trial) {
    std::array<std::bitset<kSize>, 2> bits;
    for (std::size_t side = 0; side < 2; ++side) {
      sets[side].clear();
      for (auto runs = random() % 12; runs > 0; --runs) {
        const Range run = Range::sized(Address(random() % (kSize - 30)), random() % 30);
        sets[side].add(run);
        for (Address at = run.begin; at < run.end; at += 1) bits[side].set(at.value());
      }
    }
    if (trial % 3 == 0) sets[0].add(sets[1]), bits[0] |= bits[1];
    if (trial % 3 == 1) sets[0].remove(sets[1]), bits[0] &= ~bits[1];
    if (trial % 3 == 2) sets[0].keep_only(sets[1]), bits[0] &= bits[1];
    for (std::size_t at = 0; at < kSize; ++at) ASSERT_EQ(sets[0].covers(Range::sized(Address(at), 1)), bits[0][at]);
    ASSERT_EQ(sets[0].runs().size(), (bits[0] & ~(bits[0] << 1)).count());
  }
}

TEST(KeptDescriptor, LeavesAloneANumberThatTheProgramTook) {
  KeptDescriptor kept;
  const int number = kept.get_or_open("/proc/self/maps");
  EXPECT_GT(number, 100);
  EXPECT_EQ(fcntl(number, F_GETFD), FD_CLOEXEC);
  ASSERT_EQ(dup2(STDERR_FILENO, number), number);
  EXPECT_LT(kept.get(), 0);
  EXPECT_NE(kept.get_or_open("/proc/self/maps"), number);
  kept.close();
  EXPECT_EQ(close(number), 0);
}

TEST(KeptDescriptor, IsNotInheritedByAChild) {
  KeptDescriptor kept;
  ASSERT_GE(kept.get_or_open("/proc/self/maps"), 0);
  const pid_t child = _Fork();
  if (child == 0) _exit(kept.get() < 0 ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_GE(kept.get(), 0);
  kept.close();
}

TEST(KeptDescriptor, ForTheMemoryMapOutlivesTheThreadThatOpenedIt) {
  static constinit Mappings mappings;
  pid_t opener = 0;
  std::thread([&] {
    opener = gettid();
    EXPECT_EQ(mappings.read(false), nullptr);
  }).join();
  roots_test::spin_until([&] { return tgkill(getpid(), opener, 0) != 0; });
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit none{0, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
  EXPECT_STREQ(mappings.read(false), nullptr);
  setrlimit(RLIMIT_NOFILE, &usual);
}

CgroupLimits limits_in(std::initializer_list<std::pair<const char*, const char*>> files) {
  const std::filesystem::path root = testing::TempDir() + "gleaner-cgroup-" + std::to_string(getpid());
  for (const auto& [name, text] : files) {
    create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }
  const CgroupLimits limits = cgroup_limits(root.c_str());
  remove_all(root);
  return limits;
}

TEST(CgroupLimits, AreTheTightestAmongTheAncestors) {
  const CgroupLimits limits = limits_in({{"proc/self/cgroup", "0::/a/b:c"},
                                         {"sys/fs/cgroup/a/b:c/memory.max", "max"},
                                         {"sys/fs/cgroup/a/b:c/cpu.max", "250000 100000"},
                                         {"sys/fs/cgroup/a/memory.max", "1048576"},
                                         {"sys/fs/cgroup/a/cpu.max", "max 100000"},
                                         {"sys/fs/cgroup/memory.max", "2097152"}});
  EXPECT_EQ(limits.memory, 1_MiB);
  EXPECT_EQ(limits.processors, 3U);
}

TEST(CgroupLimits, OfVersionOneAreFoundWhereAContainerMountsThem) {
  const CgroupLimits limits =
      limits_in({{"proc/self/cgroup", "4:memory:/docker/x\n3:cpuset:/\n2:cpu,cpuacct:/docker/x"},
                 {"sys/fs/cgroup/memory/memory.limit_in_bytes", "4194304"},
                 {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000"},
                 {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000"}});
  EXPECT_EQ(limits.memory, 4_MiB);
  EXPECT_EQ(limits.processors, 1U);
}

TEST(CgroupLimits, ThatMeanNoLimitAreZero) {
  const CgroupLimits limits = limits_in({{"proc/self/cgroup", "4:memory:/\n2:cpu:/\ngarbage"},
                                         {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712"},
                                         {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1"},
                                         {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}});
  EXPECT_EQ(limits.memory, 0U);
  EXPECT_EQ(limits.processors, 0U);
}

constinit Mappings walked_mappings;
constexpr auto ignore_signal_frame = [](const ucontext_t& /*context*/) {};

[[gnu::noinline]] bool is_proven_here() {
  EXPECT_EQ(walked_mappings.read(false), nullptr);
  ucontext_t context;
  capture_context(context);
  const Position position = Position::of(context, false);
  const bool proven =
      is_live_end(position, walked_mappings.find(position.stack)->range, walked_mappings, ignore_signal_frame);
  keep_alive(&context);
  return proven;
}

TEST(StackWalk, ProvesOrdinaryStacks) {
  EXPECT_TRUE(is_proven_here());
  std::thread([] { EXPECT_TRUE(is_proven_here()); }).join();
  std::array<int, 2> items{};
  std::qsort(items.data(), items.size(), sizeof(int), [](const void* /*a*/, const void* /*b*/) {
    EXPECT_TRUE(is_proven_here());
    return 0;
  });
}

/// Pretends that the thread has just entered `function`, with this call's return address on top of its stack.
[[gnu::noinline]] bool is_proven_on_entry_to(Word function) {
  EXPECT_EQ(walked_mappings.read(false), nullptr);
  const Address frame = Address::of(__builtin_frame_address(0));
  const Position position{Address(function), frame + sizeof(Word), Address(frame.load()), false};
  const bool proven = is_live_end(position, walked_mappings.find(frame)->range, walked_mappings, ignore_signal_frame);
  keep_alive(&position);
  return proven;
}

TEST(StackWalk, DoesNotTrustAReturnAddressThatAnotherCallLeft) {
  EXPECT_TRUE(is_proven_on_entry_to(reinterpret_cast<Word>(&is_proven_on_entry_to)));
  EXPECT_FALSE(is_proven_on_entry_to(reinterpret_cast<Word>(&is_proven_here)));
}

TEST(CleanRoots, EachScopeLeavesOutOnlyWhatItMay) {
  using runtime::RootScope;
  if (const char* failure = write_tracker::open()) GTEST_SKIP() << failure;
  constexpr Bytes kSize = 2_MiB;
  const roots_test::Mapped memory(kSize + 2 * kPageBytes);
  const Range area = Range::sized(Address::of(memory.at(kPageBytes)), kSize);
  memory.protect(PROT_NONE);
  ASSERT_TRUE(set_protection(area, PROT_READ | PROT_WRITE));
  std::memset(area.begin.as(), 1, kSize);
  const auto page = [&](Bytes index) { return Range::sized(area.begin + index * kPageBytes, kPageBytes); };
  const auto listed = [&](RootScope scope) {
    static constinit runtime::RangeSet left_out;
    left_out.clear();
    EXPECT_EQ(walked_mappings.read(false), nullptr);
    runtime::leave_out_clean(scope, walked_mappings, left_out);
    std::vector<Range> runs;
    left_out.for_each_outside(area, [&](Range run) { runs.push_back(run); });
    return runs;
  };
  // The edges of what is left out stay listed.
  const Range first_word = Range::sized(area.begin, sizeof(Word));
  const Range last_word{area.end - sizeof(Word), area.end};
  const auto wide = [&](Bytes index) {
    return Range{page(index).begin - sizeof(Word), page(index).end + sizeof(Word)};
  };
  static constinit runtime::RangeSet nothing;
  const std::array roots{runtime::Root{area, runtime::RootKind::mapping, 0, {}}};

  EXPECT_EQ(listed(RootScope::young), std::vector{area});
  runtime::protect_clean_pages(roots, walked_mappings, nothing, [&](Range judged) {
    return judged == Range{page(2).begin - runtime::kSeamBytes, page(2).end + runtime::kSeamBytes};
  });
  page(4).begin.store(2);
  EXPECT_EQ(listed(RootScope::all), std::vector{area});
  EXPECT_EQ(listed(RootScope::young), (std::vector{first_word, wide(2), wide(4), last_word}));
  EXPECT_EQ(listed(RootScope::cycle_start), (std::vector{first_word, wide(2), wide(4), last_word}));
  EXPECT_EQ(listed(RootScope::cycle_end), std::vector{area}) << "nothing was supplied yet";
  const Range last = page(kSize / kPageBytes - 1);
  ASSERT_TRUE(set_protection(last, PROT_NONE));
  // Counts the offsets at which a whole word was seen, leaving out the one that two pieces share.
  Bytes offsets = 0;
  while (runtime::read_clean_roots([&](Range copy) { offsets += copy.size() - sizeof(Word); })) {
  }
  EXPECT_EQ(offsets, kSize - 3 * kPageBytes - 3 * sizeof(Word)) << "three runs, whose pieces overlap";
  page(6).begin.store(2);
  EXPECT_EQ(listed(RootScope::cycle_end),
            (std::vector{first_word, wide(2), wide(4), wide(6), Range{last.begin - 2 * sizeof(Word), last.end}}));
  runtime::stop_tracking_roots(page(9));
  EXPECT_EQ(listed(RootScope::young), std::vector{area});
}

TEST(StackWalk, SurvivesGarbageAndProvesNothingFromIt) {
  const roots_test::Mapped memory(3 * kPageBytes);
  const Range stack = Range::sized(Address::of(memory.at(kPageBytes)), kPageBytes);
  memory.protect(PROT_NONE);
  ASSERT_TRUE(set_protection(stack, PROT_READ | PROT_WRITE));
  ASSERT_EQ(walked_mappings.read(false), nullptr);
  std::vector<Range> code;
  for (const Mapping& mapping : walked_mappings.all()) {
    if ((mapping.protection & PROT_EXEC) != 0) code.push_back(mapping.range);
  }
  std::mt19937_64 random(1);
  const auto somewhere_in = [&](Range range) { return range.begin + random() % range.size(); };
  const auto garbage = [&] {
    const Word kind = random() % 8;
    return kind == 0 ? Address(random())
                     : somewhere_in(kind < 3 ? Range{stack.begin - 64, stack.end + 64} : code[random() % code.size()]);
  };
  for (int trial = 0; trial < 20000; ++trial) {
    if (trial % 100 == 0) {
      for (Address at = stack.begin; at < stack.end; at += sizeof(Word)) at.store(garbage().value());
    }
    const Position position{garbage(), trial % 8 == 0 ? garbage() : somewhere_in(stack).down(8), garbage(),
                            trial % 2 == 0};
    const bool proven = is_live_end(position, stack, walked_mappings, ignore_signal_frame);
    // A thread may really stand in `_start`.
    ASSERT_TRUE(!proven || position.code - program_entry() < 64) << trial;
  }
}

}  // namespace
}  // namespace gleaner::platform
