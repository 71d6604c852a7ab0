// gleaner run.
#include <sys/statvfs.h>

#include <csignal>

#include "tests/command/command.hpp"

namespace gleaner::test {
namespace {

namespace fs = std::filesystem;

TEST(Run, StatusSignalsAndArgumentsPassThrough) {
  EXPECT_EQ(gleaner({"run", "--", "sh", "-c", "exit 42"}).status, 42);
  EXPECT_EQ(gleaner({"run", "--", "sh", "-c", "kill -TERM $$"}).status, -SIGTERM);
  const Outcome echoed = gleaner({"run", "printf", "<%s>", "[a,b]", "--", "", "--help", "$HOME"});
  EXPECT_EQ(echoed.out, "<[a,b]><--><><--help><$HOME>");
  EXPECT_EQ(echoed.err, "");
}

TEST(Run, ChildrenArePreloadedUnlessLeftAlone) {
  const std::string script =
      "grep -q libgleaner /proc/$$/maps && echo parent; grep -q libgleaner /proc/self/maps && echo child; printenv "
      "LD_PRELOAD";
  EXPECT_EQ(gleaner({"run", "bash", "-c", script}).out,
            "parent\nchild\n" + (fs::canonical(GLEANER_LIBRARY).parent_path() / "libgleaner.so").string() + "\n");
  EXPECT_EQ(gleaner({"run", "--no-children", "bash", "-c", script}).out, "parent\n");
  EXPECT_EQ(run({"LD_PRELOAD=libm.so.6", GLEANER_COMMAND, "run", "--no-children", "sh", "-c", script}).out,
            "parent\nlibm.so.6\n");
}

TEST(Run, SummaryComesEvenIfTheProgramClosedStandardError) {
  const Outcome outcome =
      gleaner({"run", "--summary", "--collect-every", "64k", "ls", "-lR", std::string(GLEANER_SOURCE_DIR) + "/tests"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, testing::MatchesRegex("gleaner: ls .*: [1-9][0-9]* collections?.* reclaimed.*\n"));
}

TEST(Run, ExplainsWhatItCannotRun) {
  const Scratch scratch;
  expect_refused(gleaner({"run", "no-such-program"}), 127, "no-such-program: command not found");
  expect_refused(gleaner({"run", STATIC_PROGRAM}), 126, "statically linked");
  std::ofstream(scratch / "script") << "#! " STATIC_PROGRAM " argument\n";
  expect_refused(gleaner({"run", scratch / "script"}), 126, "not an executable file");
  fs::permissions(scratch / "script", fs::perms::owner_all);
  expect_refused(gleaner({"run", scratch / "script"}), 126, "interpreter " STATIC_PROGRAM " is statically linked");
}

TEST(Run, ExplainsSetuid) {
  const Scratch scratch;
  const std::string copy = scratch / "true";
  fs::copy_file("/bin/true", copy);
  struct statvfs mount {};
  if (chown(copy.c_str(), getuid() + 1, -1) != 0 || statvfs(copy.c_str(), &mount) != 0 ||
      (mount.f_flag & ST_NOSUID) != 0 || read_file("/proc/self/status").find("NoNewPrivs:\t1") != std::string::npos) {
    GTEST_SKIP() << "no setuid program can be made here";
  }
  fs::permissions(copy, fs::perms::set_uid, fs::perm_options::add);
  expect_refused(gleaner({"run", copy}), 126, "is setuid");
}

TEST(Run, AProgramThatLeaksFourGibibytesStaysSmall) {
  for (const char* threads : {"1", "4"}) {
    const Outcome outcome = gleaner({"run", THREADED_LEAK, threads});
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_LT(outcome.peak_memory, 128_MiB) << threads << " threads";
  }
}

TEST(Run, TheProgramsJemallocSettingsDoNotReachOurs) {
  const Outcome outcome = run({"MALLOC_CONF=no_such_setting:1,stats_print:true", GLEANER_COMMAND, "run", "ls", "/"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
}

}  // namespace
}  // namespace gleaner::test
