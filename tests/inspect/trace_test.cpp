// The trace file, as a reader of JSON sees it.

#include "tests/inspect/support.hpp"

namespace gleaner::test {
namespace {

/// Gives the events whose `field` has `value`.
std::vector<Json> events_in(const std::string& trace, const char* field, const char* value) {
  std::vector<Json> events = Json::parse(read_file(trace)).at("traceEvents");
  std::erase_if(events, [&](const Json& event) { return event.value(field, "") != value; });
  return events;
}

TEST(Trace, IsWholeWhileTheProgramRunsAndItsSlicesNest) {
  const Scratch folder;
  Target target({"GLEANER_OPTIONS=collect_every=1m,trace=" + folder / "trace.json", kSubject, "age"});
  target.send(SIGKILL);
  target.wait();
  std::vector<Json> slices = events_in(folder / "trace.json", "ph", "X");
  const auto start = [](const Json& slice) { return slice.at("ts").get<double>(); };
  const auto end = [&](const Json& slice) { return start(slice) + slice.at("dur").get<double>(); };
  std::ranges::sort(slices, {}, [&](const Json& slice) { return std::pair(start(slice), -end(slice)); });
  EXPECT_GT(slices.size(), 100U);
  constexpr double kRounding = 0.002;
  std::map<long, std::vector<double>> open_ends;
  for (const Json& slice : slices) {
    std::vector<double>& outer = open_ends[slice.at("tid")];
    std::erase_if(outer, [&](double outer_end) { return outer_end <= start(slice) + kRounding; });
    EXPECT_THAT(outer, testing::Each(testing::Ge(end(slice) - kRounding))) << slice;
    outer.push_back(end(slice));
  }
}

TEST(Trace, ProcessesShareOneAndTheNextRunReplacesIt) {
  const Scratch folder;
  const std::string trace = folder / "trace.json";
  command({"run", "--trace", trace, "--", "sh", "-c", "/bin/true; /bin/true; exit 0"});
  EXPECT_EQ(events_in(trace, "name", "start").size(), 3U);
  command({"run", "--trace", trace, "--", "/bin/true"});
  EXPECT_EQ(events_in(trace, "name", "start").size(), 1U);
}

}  // namespace
}  // namespace gleaner::test
