// The command's flags and help, and the page that lists the options.
#include "tests/command/command.hpp"

namespace gleaner::test {
namespace {

std::string options_given(std::vector<std::string> flags, const std::string& inherited = "") {
  flags.insert(flags.begin(), {"GLEANER_OPTIONS=" + inherited, GLEANER_COMMAND, "run"});
  flags.insert(flags.end(), {"printenv", "GLEANER_OPTIONS"});
  return run(flags).out;
}

TEST(Flags, TypedFormsReachTheProgramInTheCleanOne) {
  const std::string clean = "collector=serial,max_heap=1536m,tracking=off\n";
  EXPECT_EQ(options_given({"--collector", "serial", "--max-heap", "1536m", "--no-tracking", "--"}), clean);
  EXPECT_EQ(options_given({"--collector=Serial", "--max_heap", "1.5 GiB", "--tracking", "off"}), clean);
  EXPECT_EQ(options_given({"--max-heap=1.5G", "--tracking=false"}, "collector=serial, max_heap=1g,"), clean);
}

TEST(Flags, APathStaysOnePath) {
  const Scratch scratch;
  const std::string path = scratch / "a \"b\", verify=on";
  EXPECT_EQ(gleaner({"run", "--log", path, "true"}).status, 0);
  EXPECT_EQ(options_given({"--log", path}), "log=\"" + scratch / "a \"\"b\"\", verify=on\"\n");
}

TEST(Flags, MistakesAreNamed) {
  expect_refused(gleaner({"rnu"}), 2, "the nearest is 'run'");
  expect_refused(gleaner({"run"}), 2, "name a program");
  expect_refused(gleaner({"run", "--max-hep", "1g", "true"}), 2, "no flag '--max-hep'; the nearest is '--max-heap'");
  expect_refused(gleaner({"run", "--max-heap", "lots", "true"}), 2, "max_heap cannot be 'lots'");
  expect_refused(gleaner({"run", "--verify=maybe", "true"}), 2, "verify");
  expect_refused(gleaner({"run", "--min-heap", "2g", "--max-heap", "1g", "true"}), 2, "is more than max_heap");
  expect_refused(gleaner({"stress", "--seconds", "soon"}), 2, "--seconds cannot be 'soon'");
  expect_refused(gleaner({"stress", "--threads", "0"}), 2, "--threads");
}

TEST(Flags, HelpAndTheManualFollowTheTable) {
  EXPECT_THAT(gleaner({"run", "--help"}).out, HasSubstr("--max-tenuring N"));
  EXPECT_THAT(gleaner({"help", "stress"}).out, HasSubstr("--max-tenuring N"));
  const std::string table = gleaner({"options", "--markdown"}).out;
  EXPECT_TRUE(read_file(GLEANER_SOURCE_DIR "/docs/options.md").find("\n\n" + table + "\n") != std::string::npos)
      << "Put the output of `gleaner options --markdown` into docs/options.md:\n"
      << table;
}

}  // namespace
}  // namespace gleaner::test
