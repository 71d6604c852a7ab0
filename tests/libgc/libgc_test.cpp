// Programs that were built for Boehm's collector, run unchanged on libgc.so.1.
#include <gmock/gmock.h>

#include <set>
#include <sstream>

#include "tests/support/process.hpp"

namespace gleaner::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The runtime is then an indirect dependency, and malloc stays glibc's.
const Words kByPath{"env", "LD_LIBRARY_PATH=" LIBGC_FOLDER};
const Words kByCommand{GLEANER_COMMAND, "run", "--"};

/// Fails unless it was this runtime that collected, at least `least` times.
Outcome run_collected(const Words& before, const Words& launcher, const std::string& options, const Words& command,
                      long least = 1) {
  const Scratch scratch;
  Outcome outcome =
      run(before + Words{"env", "GLEANER_OPTIONS=log=" + scratch / "log" + "," + options} + launcher + command);
  const std::string log = read_file(scratch / "log");
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_GE(std::count(log.begin(), log.end(), '\n'), least) << log;
  return outcome;
}

struct Setup {
  const char* name;
  const Words& launcher;
  const char* options;
};

class Contracts : public testing::TestWithParam<Setup> {};

TEST_P(Contracts, Hold) { EXPECT_EQ(run_collected({}, GetParam().launcher, GetParam().options, {CONTRACTS}).err, ""); }

INSTANTIATE_TEST_SUITE_P(Libgc, Contracts,
                         testing::Values(Setup{"path", kByPath, ""}, Setup{"command", kByCommand, ""},
                                         Setup{"untracked", kByPath, "tracking=off"},
                                         Setup{"serial", kByPath, "collector=serial,verify=on,collect_every=256k"},
                                         Setup{"parnew", kByCommand, "collector=parnew,verify=on,collect_every=256k"},
                                         Setup{"parallel", kByPath, "collector=parallel,verify=on,collect_every=256k"},
                                         Setup{"cms", kByCommand, "collector=cms,verify=on,collect_every=256k"},
                                         Setup{"g1", kByPath, "collector=g1,verify=on,collect_every=256k"}),
                         [](const auto& instance) { return instance.param.name; });

TEST(Libgc, CasesThatNeedAFreshProcess) {
  for (const char* name :
       {"settings_before_init", "out_of_memory", "flat_memory", "finalizing_all", "threads_that_come_and_go",
        "unsharing", "dead_signal_stack", "correcting_stack_pointers", "filtering_static_roots", "pointer_checks",
        "executable_pages", "polling_the_heap_size", "handles_that_own_buffers", "trapping_arithmetic",
        "competing_suspensions", "finishing_after_the_lock"}) {
    for (const Words& launcher : {kByPath, kByCommand}) {
      const Outcome outcome = run(launcher + Words{CONTRACTS, name});
      EXPECT_TRUE(outcome.status == 0 && outcome.err.empty()) << name << ": " << outcome;
    }
  }
}

void expect_to_hold_across_cycles(const char* name) {
  for (const std::string collector : {"cms", "g1"}) {
    const Outcome outcome =
        run(Words{"GC_PRINT_STATS=1", "GLEANER_OPTIONS=verify=on,collect_every=1m,collector=" + collector} + kByPath +
            Words{CONTRACTS, name});
    EXPECT_EQ(outcome.status, 0) << outcome;
    if (outcome.err.find("no write tracking") != std::string::npos) GTEST_SKIP() << "the kernel does not track writes";
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("] concurrent ("), HasSubstr("] young (")));
  }
}

TEST(Libgc, LinksAndFinalizersHoldAcrossConcurrentCycles) { expect_to_hold_across_cycles("links_across_cycles"); }
TEST(Libgc, ACycleVisitsNoFinalizedObject) { expect_to_hold_across_cycles("finalizing_during_cycles"); }
TEST(Libgc, WhatIsFreedDuringACycleIsGone) { expect_to_hold_across_cycles("freeing_during_cycles"); }

TEST(Libgc, APauseThatBeganWhileCollectionWasDisabledIsSkipped) {
  const Outcome outcome = run(Words{"GC_PRINT_STATS=1"} + kByPath + Words{CONTRACTS, "enabling_as_the_world_stops"});
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("had disabled collection when the pause began"));
}

TEST(Libgc, AQuietProgramGivesMemoryBack) { run_collected({}, kByPath, "", {CONTRACTS, "going_quiet"}); }

std::set<std::string> exports_of(const char* library) {
  std::istringstream names(run({"nm", "--dynamic", "--defined-only", "--format=just-symbols", library}).out);
  return {std::istream_iterator<std::string>(names), {}};
}

TEST(Libgc, ExportsAllButBoehmsPrivateData) {
  const std::set<std::string> theirs = exports_of(BOEHM_LIBRARY), ours = exports_of(LIBGC_FOLDER "/libgc.so.1");
  ASSERT_GT(theirs.size(), 280U);
  Words missing;
  std::ranges::set_difference(theirs, ours, std::back_inserter(missing));
  EXPECT_THAT(missing, testing::IsSubsetOf({"GC_arrays", "GC_objfreelist_ptr", "GC_aobjfreelist_ptr",
                                            "GC_uobjfreelist_ptr", "GC_auobjfreelist_ptr", "_end"}));
}

TEST(Libgc, LeaksAreReportedAtExit) {
  EXPECT_THAT(run_collected({}, kByPath, "", {CONTRACTS, "finding_leaks"}).err,
              AllOf(HasSubstr(" leaked objects:\n"), HasSubstr("(leaky.c:2, sz=20, scanned)"), HasSubstr("widget 42"),
                    Not(HasSubstr("freed.c")), Not(HasSubstr("kept.c"))));
}

TEST(Libgc, DumpsNameWhatTheProgramMade) {
  const std::string text = run(kByPath + Words{CONTRACTS, "dumps"}).out;
  std::string object, link, freed;
  std::istringstream(text) >> object >> link >> freed;
  EXPECT_THAT(text, AllOf(HasSubstr("Free object at " + freed), HasSubstr("objects of 48 bytes"),
                          HasSubstr("Long links:\n  link " + link + ", object " + object),
                          HasSubstr("Finalizers:\n  object " + object)));
}

TEST(Libgc, SharesTheHeapWithGcNew) {
  for (const char* options : {"", "collector=g1,verify=on,collect_every=1m"})
    EXPECT_EQ(run_collected({}, kByPath, options, {MIXED_CLIENT}).out, "intact\n");
}

TEST(Libgc, DebugObjectsReportOverruns) {
  EXPECT_THAT(run_collected({}, kByPath, "", {CONTRACTS, "debug_forms"}).err,
              testing::MatchesRegex("[^\n]* 100 bytes [^\n]* second.c:2\n[^\n]* 8 bytes [^\n]* fourth.c:4\n"));
}

TEST(Libgc, BadFreesAreReportedAndIgnored) {
  EXPECT_THAT(run_collected({}, kByCommand, "", {CONTRACTS, "bad_frees"}, 0).err,
              AllOf(HasSubstr("double free in GC_free"), HasSubstr("invalid GC_free")));
}

TEST(Libgc, HonoursBoehmsVariables) {
  const auto with = [](const Words& variables) {
    return run(variables + kByPath + Words{CONTRACTS, "print_environment"});
  };
  EXPECT_THAT(with({}).out, HasSubstr("divisor=3 collections=1 big=1"));
  EXPECT_EQ(with({"GC_INITIAL_HEAP_SIZE=32M", "GC_MAXIMUM_HEAP_SIZE=104857600", "GC_MARKERS=5", "GC_DONT_GC=1",
                  "GC_FREE_SPACE_DIVISOR=9"})
                .out,
            "heap=32 markers=5 divisor=9 collections=0 big=0\n");
  EXPECT_THAT(with({"GC_MARKERS=5", "GLEANER_OPTIONS=workers=3"}).out, HasSubstr("markers=3"));
  EXPECT_THAT(with({"GC_PRINT_STATS=1"}).err, HasSubstr("GC_gcollect"));
  const Outcome mistyped = with({"GC_MAXIMUM_HEAP_SIZE=lots"});
  EXPECT_EQ(mistyped.status, 2);
  EXPECT_THAT(mistyped.err, AllOf(HasSubstr("GC_MAXIMUM_HEAP_SIZE"), HasSubstr("lots")));
}

TEST(Libgc, CppInterfaceWorksOnTop) {
  const std::string expected = "intact 10000, destroyed most, plain new ours, bad_alloc caught\n";
  EXPECT_EQ(run_collected({}, kByPath, "verify=on,collect_every=512k", {CPP_CLIENT}).out, expected);
  // Its RPATH leads to Boehm's library, and comes before LD_LIBRARY_PATH.
  EXPECT_EQ(run_collected({}, kByCommand, "", {CPP_CLIENT_WITH_RPATH}).out, expected);
}

TEST(Libgc, ProgramsThatNeedMoreAreNotStarted) {
  EXPECT_EQ(run({MISSING_IMPORT}).out, "started\n");
  const Words through_shell = kByCommand + Words{"sh", "-c", "\"$0\""};
  for (const Words& launcher : {kByCommand, kByPath, through_shell}) {
    const Outcome outcome = run(launcher + Words{MISSING_IMPORT});
    EXPECT_EQ(outcome.status, 126);
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("libmissing_import_library.so"), HasSubstr("GC_of_a_later_version"),
                                   Not(HasSubstr("GC_get_version"))));
  }
  const Outcome left_alone =
      run({GLEANER_COMMAND, "run", "--children=off", "--", "sh", "-c", "\"$0\"", MISSING_IMPORT});
  EXPECT_EQ(left_alone.out, "started\n") << left_alone;
}

class RealProgram : public testing::TestWithParam<const char*> {};

TEST_P(RealProgram, PrintsWhatItDoesOnBoehms) {
  const Words program{GLEANER_SOURCE_DIR "/tests/libgc/run_program", GetParam(), "1"};
  const Outcome expected = run(program);
  ASSERT_TRUE(expected.status == 0 && expected.out.size() > 5) << expected;
  EXPECT_EQ(run_collected(program, kByPath, "", {}, 0).out, expected.out);
  EXPECT_EQ(run_collected(program, kByPath, "collect_every=256k", {}, 20).out, expected.out);
  EXPECT_EQ(run_collected(program, kByCommand, "verify=on,collect_every=2m", {}, 4).out, expected.out);
}

INSTANTIATE_TEST_SUITE_P(Libgc, RealProgram,
                         testing::Values("w3m", "nix", "neko", "poke", "guile", "ecl", "homfly", "finalizers", "links"),
                         [](const auto& instance) { return instance.param; });

// The program has threads, weak tables, guardians and continuations.
TEST(Libgc, RealProgramGuileIsVerifiedAtEveryCollection) {
  const Words program{GLEANER_SOURCE_DIR "/tests/libgc/run_program", "guile", "1"};
  EXPECT_EQ(run_collected(program, kByCommand, "verify=on,collect_every=256k", {}, 20).out, run(program).out);
}

}  // namespace
}  // namespace gleaner::test
