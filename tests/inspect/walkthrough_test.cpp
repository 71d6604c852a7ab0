// Runs the commands of docs/tutorial.md and docs/inspecting.md, and compares their output with what those pages show.

#include "tests/inspect/support.hpp"

namespace gleaner::test {
namespace {

/// Numbers, units and padding differ from run to run.
std::string shape_of(const std::string& line) {
  const std::string plain = replaced(line, R"(0x\w+|\d[\d,.]*( ([KMG]iB|B|ms)\b)?)", "N");
  return replaced(replaced(plain, "^ +| +$", ""), " +", " ");
}

TEST(Walkthrough, TheGrowingCacheIsDiagnosedDownToItsVariable) {
  const std::vector<Words> steps =
      matches(read_file(GLEANER_SOURCE_DIR "/docs/inspecting.md"), R"(\n\$ gleaner ((\w+).*)\n([^`]*))");
  Words tools;
  for (const Words& step : steps) tools.push_back(step[2]);
  ASSERT_THAT(tools, testing::ElementsAre("stat", "histo", "why"));

  const Target target({GLEANER_BINARY_DIR "/examples/growing_cache"});
  const auto live = [&] { return counters_of(target.pid()).at("live_bytes").get<Bytes>(); };
  ASSERT_TRUE(eventually([&] { return live() > 1_MiB; }));
  const Bytes first = live();
  for (const Words& step : steps) {
    const std::string output = command(split(replaced(step[1], R"(\$PID)", target.pid()), ' '));
    Words shapes{""};
    for (const std::string& line : split(output)) shapes.push_back(shape_of(line));
    for (const std::string& line : split(step[3])) EXPECT_THAT(shapes, testing::Contains(shape_of(line))) << output;
  }
  ASSERT_TRUE(eventually([&] { return live() > first + 1_MiB; }));
  EXPECT_THAT(split(command({"why", target.pid(), "Response"})).at(2),
              HasSubstr("held by global session_cache in growing_cache"));
}

/// Runs a command of the tutorial in `folder`, under which Gleaner is installed.
void expect_tutorial_step(const Scratch& folder, const std::string& line, const std::string& shown) {
  const std::string setting =
      R"(cd "$0" && export PATH=$PWD/bin:$PATH PKG_CONFIG_PATH=$PWD/lib/pkgconfig; exec 2>&1; )";
  const Outcome outcome = run({"sh", "-c", setting + line, folder / ""});
  EXPECT_EQ(outcome.status, 0) << line << "\n" << outcome;
  // The program's own output must be exact.
  const auto comparable = [](const std::string& text) {
    Words lines = split(text);
    for (std::string& each : lines) each = each.starts_with("gleaner:") ? shape_of(each) : each;
    return lines;
  };
  EXPECT_THAT(comparable(outcome.out), testing::UnorderedElementsAreArray(comparable(shown))) << line;
}

TEST(Walkthrough, TheTutorialsProgramsBuildAndPrintWhatItShows) {
  const Scratch folder;
  ASSERT_EQ(run({"cmake", "--install", GLEANER_BINARY_DIR, "--prefix", folder / ""}).status, 0);
  const std::string page = read_file(GLEANER_SOURCE_DIR "/docs/tutorial.md");
  int commands = 0;
  // Each block is a file, which its first line names, or a series of commands.
  for (const Words& block : matches(page, R"(```(\w+)\n([^`]*)```)")) {
    if (block[1] == "cpp") {
      write_file(folder / matches(block[2], R"(^// (\S+)\n)").at(0)[1], block[2]);
      continue;
    }
    ASSERT_EQ(block[1], "console");
    for (const Words& step : matches(block[2], R"(\$ (.*)\n((?:[^$].*\n)*))")) {
      expect_tutorial_step(folder, step[1], step[2]);
      ++commands;
    }
  }
  EXPECT_EQ(commands, std::ssize(matches(page, R"(\n\$ )")));
  EXPECT_GT(commands, 0);
}

}  // namespace
}  // namespace gleaner::test
