// The list of leaks at exit, which leaks=report and fail_on_leaks ask for.

#include "tests/inspect/support.hpp"

namespace gleaner::test {
namespace {

const std::string kLeaker = kPrograms + "/inspect_leaker";

Outcome run_leaker(const Words& flags, const Words& arguments) {
  return try_command(Words{"run"} + flags + Words{"--", kLeaker} + arguments);
}

std::string in_leaker(const std::string& function) { return function + " (" + place("leaker.c", function) + ")"; }

void expect_known_leaks(const Outcome& outcome) {
  const std::string list = replaced(outcome.err, R"(\(\S*/)", "(");
  EXPECT_EQ(split(list).at(0), "gleaner: inspect_leaker (" + std::to_string(outcome.pid) +
                                   ") leaked 100257 bytes in 12 blocks, from 3 sites");
  Words sites;
  for (const Words& site : matches(list, R"(\n {2}(\d.*)\n *(.*))")) sites.push_back(site[1] + " " + site[2]);
  EXPECT_THAT(sites, testing::ElementsAre("100000 bytes in 1 block at " + in_leaker("leak_large"),
                                          "240 bytes in 10 blocks at " + in_leaker("inlined_helper"),
                                          "17 bytes in 1 block at " + in_leaker("leak_resized")));
  EXPECT_THAT(split(list), testing::Contains("    by " + in_leaker("leak_small")));
}

TEST(Leaks, AreListedBySiteLargestFirstAndNothingElseChanges) {
  const Outcome outcome = run_leaker({"--leaks", "report"}, {"leak"});
  expect_known_leaks(outcome);
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, "done\n");
}

TEST(Leaks, TheListSurvivesCollectionsAndAProgramThatClosesItsStreams) {
  const Scratch folder;
  expect_known_leaks(
      run_leaker({"--leaks", "report", "--collect-every", "64k", "--log", folder / "log"}, {"collected"}));
  EXPECT_GE(split(read_file(folder / "log")).size(), 10U);
}

TEST(Leaks, FailOnLeaksFailsAProgramThatLeaksAndNoOther) {
  const auto result = [](const Words& arguments) {
    const Outcome outcome = run_leaker({"--fail-on-leaks"}, arguments);
    return std::tuple(outcome.status, outcome.out, outcome.err.ends_with("no leaks\n"));
  };
  EXPECT_THAT(result({"leak"}), testing::FieldsAre(23, "done\n", false));
  EXPECT_THAT(result({"leak", "5"}), testing::FieldsAre(5, "done\n", false));
  EXPECT_THAT(result({"clean"}), testing::FieldsAre(0, "done\n", true));
  EXPECT_THAT(result({"exit"}), testing::FieldsAre(0, "", true));
}

TEST(Leaks, AProgramThatHidesPointersIsCalledUnsafe) {
  const Words flags{"--leaks", "report", "--collect-every", "64k"};
  EXPECT_THAT(run_leaker(flags, {"hide"}).err, HasSubstr("leaks=reclaim is not safe for it"));
  EXPECT_THAT(run_leaker(flags, {"collected"}).err, Not(HasSubstr("hides pointers")));
}

TEST(Leaks, WhatCollectedObjectsOwnIsNoLeak) {
  const Outcome outcome = run({"GLEANER_OPTIONS=leaks=report", kSubject, "leak"});
  EXPECT_THAT(outcome.err, HasSubstr("leaked 48 bytes in 1 block, from 1 site"));
  EXPECT_THAT(split(outcome.err).at(2), HasSubstr(place("subject.cpp", "leak_map")));
}

TEST(Leaks, HistoAndWhyKnowTheSiteOfEachBlock) {
  const Target target({GLEANER_COMMAND, "run", "--leaks", "report", "--", kLeaker, "wait"});
  EXPECT_EQ(histogram(target.pid()).at("malloc in " + in_leaker("inlined_helper")), Row(10, 320));
  EXPECT_THAT(command({"why", target.pid(), "leak_large"}), HasSubstr("1 held by (malloc blocks that nothing reaches"));
}

TEST(Leaks, TheLibraryNeedsNoToolsAndWithoutTheCommandItStillCountsAndFails) {
  const Scratch folder;
  const std::string library = folder / "libgleaner.so";
  std::filesystem::copy_file(GLEANER_LIBRARY, library);
  const std::string needed = run({"readelf", "-d", library}).out;
  EXPECT_THAT(needed, HasSubstr("libc.so"));
  EXPECT_THAT(needed, Not(Shows("libdw|libelf|libstdc")));
  EXPECT_EQ(needed.find("libunwind") == std::string::npos, GLEANER_HAS_LIBUNWIND_ARCHIVE == 1);
  const Outcome outcome = run({"GLEANER_OPTIONS=fail_on_leaks=on", "LD_PRELOAD=" + library, kLeaker, "leak"});
  EXPECT_EQ(outcome.status, 23);
  EXPECT_THAT(outcome.err, Shows("needs the command .*\n.*leaked blocks: 12, of 100257 bytes"));
}

}  // namespace
}  // namespace gleaner::test
