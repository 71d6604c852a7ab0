// Runs the walk-through in docs/inspecting.md: each `$ gleaner` line there, against the output shown below it.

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

}  // namespace
}  // namespace gleaner::test
