// Finding the leak in a program that keeps running, and watching it with stat.

#include <cmath>
#include <iomanip>

#include "tests/inspect/support.hpp"

namespace gleaner::test {
namespace {

using testing::ElementsAre;
using testing::Key;
using Counts = std::map<std::string, long>;

const std::string kService = kPrograms + "/inspect_service";

Target serve(const Words& flags, const std::string& mode, long requests) {
  return Target(Words{GLEANER_COMMAND, "run"} + flags + Words{"--", kService, mode, std::to_string(requests)});
}

Json leaks_of(const std::string& pid, const Words& flags = {}) {
  return Json::parse(command(Words{"leaks", pid, "--json"} + flags));
}

Counts blocks_by_function(const Json& list) {
  Counts blocks;
  for (const Json& site : list.at("sites")) {
    blocks[site.value("/frames/0/function"_json_pointer, "unknown")] += site.at("blocks").get<long>();
  }
  return blocks;
}

void expect_sites_of(const std::string& pid, long requests) {
  const Json list = leaks_of(pid);
  Counts blocks = blocks_by_function(list);
  EXPECT_EQ(list.at("sampled"), true);
  EXPECT_THAT(blocks, ElementsAre(Key("lose_body"), Key("lose_cookie"), Key("lose_header")));
  EXPECT_EQ(list.at("/sites/0/frames/0/function"_json_pointer), "lose_body");
  // Stale words may hide a few. Two sites share one size, and only their samples tell them apart.
  EXPECT_LT(std::abs(blocks["lose_body"] - requests), 50);
  EXPECT_LT(std::abs(blocks["lose_header"] + blocks["lose_cookie"] - 4 * requests), 50);
  EXPECT_GT(blocks["lose_header"], blocks["lose_cookie"]);
}

TEST(Service, LeaksNamesTheSitesThatLeakAndNoOthersWithNoOptionSet) {
  Target target({kPrograms + "/inspect_linked_service", "serve", "200000"});
  const std::string pid = target.pid();
  expect_sites_of(pid, 200'000);
  const std::string text = command({"leaks", pid});
  EXPECT_THAT(text, Shows(R"(^inspect_linked_\S* \()" + pid + R"(\) leaked \d+ bytes in \d+ blocks)"));
  EXPECT_THAT(text,
              Shows(R"(about \d+ bytes in \d+ blocks\n {4}at lose_header \(\S*)" + place("service.c", "lose_header") +
                    R"(\)\n {4}by serve .*\n( {4}by .*\n)* {4}allocated through xmalloc\n)"));
  EXPECT_THAT(command({"leaks", pid, "--top", "1"}), Shows(R"(lose_body[\s\S]*and \d+ smaller sites\n$)"));
  target.expect_success();
}

TEST(Service, SamplesOutlastCollections) {
  const Target target = serve({"--leaks", "keep", "--collect-every", "128m"}, "serve", 100'000);
  const Json counters = counters_of(target.pid());
  long collections = 0;
  for (const char* kind : {"full_collections", "young_collections", "concurrent_cycles"}) {
    collections += counters.at(kind).get<long>();
  }
  EXPECT_GT(collections, 2);
  expect_sites_of(target.pid(), 100'000);
}

TEST(Service, BlocksThatHaveBeenSwappedOutAreListedTooAndStayOut) {
  const Target target = serve({}, "serve", 200'000);
  expect_sites_of(target.pid(), 200'000);
  const Json counters = counters_of(target.pid());
  EXPECT_GT(counters.at("swapped_bytes"), 200_MiB);
  EXPECT_LE(counters.at("swapped_bytes"), counters.at("leaked_bytes"));
  EXPECT_LT(counters.at("leaked_bytes"), 300_MiB);
  EXPECT_LT(std::stoul(target.status("VmHWM")) * 1_KiB, 128_MiB);
}

TEST(Service, StatSaysThatLeaksStayInMemoryAtTheSwapLimit) {
  const Target target = serve({"--swap-limit", "8m"}, "serve", 100'000);
  EXPECT_THAT(command({"stat", target.pid()}), Shows("\nleaks stay in memory since .*raise swap_limit"));
}

TEST(Service, UnderLeaksReportTheFiguresAreExactAndHistoSeesThroughWrappers) {
  const Target target = serve({"--leaks", "report"}, "serve", 100);
  const Json list = leaks_of(target.pid());
  EXPECT_EQ(list.at("sampled"), false);
  EXPECT_EQ(list.at("bytes"), 140'000);
  EXPECT_EQ(blocks_by_function(list), (Counts{{"lose_body", 100}, {"lose_header", 300}, {"lose_cookie", 100}}));
  EXPECT_EQ(histogram(target.pid()).at("malloc in lose_cookie (" + place("service.c", "lose_cookie") + ")").first, 100);
}

TEST(Service, SuppressionsMatchAsLeakSanitizersDo) {
  const Scratch folder;
  const Target target = serve({"--leaks", "report"}, "serve", 100);
  const auto expect_left = [&](const std::string& text, const Words& expected) {
    const Json list = leaks_of(target.pid(), {"--suppressions", write_file(folder / "leaks.supp", text)});
    Words left;
    for (const auto& site : blocks_by_function(list)) left.push_back(site.first);
    EXPECT_EQ(left, expected) << text;
  };
  const std::string body = "lose_body", cookie = "lose_cookie", header = "lose_header";
  for (const char* text : {"", "leak:^cookie", "leak:lose$", "leak:lose.body"})
    expect_left(text, {body, cookie, header});
  for (const char* text : {"leak:cookie", "leak:l*_*kie"}) expect_left(text, {body, header});
  for (const char* text : {"leak:dy$", "leak:^lose_body$", "leak:^l*o*y$"}) expect_left(text, {cookie, header});
  for (const char* text : {"leak:e$", "leak:service.c", "leak:/inspect_service$", "leak:*"}) expect_left(text, {});
  expect_left("leak:^lose_h", {body, cookie});
  expect_left("leak:xmalloc", {body});
  expect_left("\ufeff# known\r\n\r\n  leak:body \t\r\nleak: cookie", {header});
  expect_left("leak:body\rleak:cookie\r", {header});
}

Outcome check_plugin(const std::string& suppressions, const char* other_leaks) {
  const Scratch folder;
  return try_command({"run", "--fail-on-leaks", "--suppressions", write_file(folder / "leaks.supp", suppressions), "--",
                      kService, "plugin", other_leaks});
}

TEST(Service, ASuppressionReachesDeepFramesAndDecidesTheExitStatus) {
  const Outcome covered = check_plugin("leak:start_plugins\n", "0");
  EXPECT_EQ(covered.status, 0) << covered;
  EXPECT_THAT(covered.err, testing::EndsWith(": no leaks\n  suppressed 240 bytes in 2 blocks by leak:start_plugins\n"));
  EXPECT_EQ(check_plugin("leak:stop_plugins\n", "0").status, 23);
}

TEST(Service, ABlockThatOnlyASuppressedOneHoldsIsSuppressedAndItsLikeAreNot) {
  const Outcome outcome = check_plugin("leak:^open_plugin$\n", "1");
  EXPECT_EQ(outcome.status, 23);
  EXPECT_THAT(outcome.err,
              Shows(R"(leaked 40 bytes in 1 block, from 1 site\n[\s\S]*suppressed 240 bytes in 2 blocks)"));
}

TEST(Service, AWrongFileOfSuppressionsIsRefusedBeforeAnythingRuns) {
  using namespace std::string_literals;
  const Scratch folder;
  const Target target = serve({}, "serve", 0);
  const auto expect_wrong = [&](const std::string& file, const char* pattern) {
    expect_refused(try_command({"leaks", target.pid(), "--suppressions", file}), pattern);
    const Outcome outcome = try_command({"run", "--leaks", "report", "--suppressions", file, "--", "echo", "ran"});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, Not(HasSubstr("\x1b")));
    EXPECT_THAT(outcome.err, Shows(pattern));
  };
  const std::string file = folder / "leaks.supp";
  expect_wrong(write_file(file, "leak:a\nrace:\x1b[2Jb\n"), R"(leaks.supp:2: 'race:\S*2Jb' is not a suppression)");
  expect_wrong(write_file(file, "leak:"), ":1: ");
  expect_wrong(write_file(file, "\xff\xfel\0e\0a\0k\0:\0a\0"s), "UTF-16");
  expect_wrong("/no/such/file", "/no/such/file.*No such file");
  EXPECT_THAT(command({"leaks", target.pid()}), testing::EndsWith(": no leaks\n"));
}

struct Metric {
  std::string type, labels;
  double value;
};

/// Gives the process's metrics by name, and expects all the text to follow Prometheus's format.
std::map<std::string, Metric> metrics_of(const std::string& pid) {
  const std::string text = command({"stat", pid, "--prometheus"});
  const std::string family = R"(# HELP (\w+) \S.*\n# TYPE \1 (counter|gauge)\n)"
                             R"(\1(\{reason="(?:[^"\\\n]|\\["\\n])*"\})? (\d+(?:\.\d+)?)\n)";
  std::map<std::string, Metric> metrics;
  std::string understood;
  for (const Words& match : matches(text, family)) {
    const std::string &name = match[1], &type = match[2];
    EXPECT_TRUE(metrics.emplace(name, Metric{type, match[3], std::stod(match[4])}).second) << name;
    EXPECT_EQ(name.ends_with("_total"), type == "counter") << name;
    understood += match[0];
  }
  EXPECT_EQ(understood, text);
  return metrics;
}

TEST(Service, StatSpeaksPrometheus) {
  using testing::FieldsAre;
  const Target target = serve({"--leaks", "reclaim", "--quarantine", "0"}, "serve", 50'000);
  const std::map<std::string, Metric> metrics = metrics_of(target.pid());
  const Json counters = counters_of(target.pid());
  const auto counter = [&](const char* name) { return counters.at(name).get<double>(); };
  EXPECT_GT(counter("reclaimed_bytes"), 1_MiB);
  EXPECT_GT(counter("total_pause"), 0);
  EXPECT_THAT(metrics.at("gleaner_allocated_bytes_total"), FieldsAre("counter", "", counter("allocated_bytes")));
  EXPECT_THAT(metrics.at("gleaner_swapped_bytes"), FieldsAre("gauge", "", 0));
  EXPECT_EQ(metrics.at("gleaner_reclaimed_bytes_total").value, counter("reclaimed_bytes"));
  EXPECT_EQ(std::round(metrics.at("gleaner_pause_seconds_total").value * 1e9), counter("total_pause"));
  EXPECT_EQ(std::round(metrics.at("gleaner_longest_stall_seconds").value * 1e9), counter("longest_stall"));
  EXPECT_EQ(metrics.at("gleaner_collection_blocked_seconds").value, 0);
  EXPECT_EQ(metrics.size(), counters.size() + 2);
  EXPECT_EQ(try_command({"stat", target.pid(), "--prometheus", "--every", "1s"}).status, 2);
}

TEST(Service, StatSaysSinceWhenAndWhyNothingCanBeCollectedUntilSomethingCan) {
  const std::time_t began = std::time(nullptr);
  const Target target = serve({}, "confined", 20'000);
  const std::string pid = target.pid();
  const Json blocked = counters_of(pid).at("collection_blocked");
  EXPECT_GE(blocked.at("since"), began - 1);
  EXPECT_LE(blocked.at("since"), std::time(nullptr) + 1);
  EXPECT_THAT(blocked.at("reason").get<std::string>(), HasSubstr("a seccomp filter forbids openat"));
  EXPECT_THAT(command({"stat", pid}), Shows(R"(\nnothing can be collected since \d{4}-.* ago\): .*forbids openat)"));
  EXPECT_EQ(matches(command({"stat", pid, "--every", "1ms", "--count", "3"}), "nothing can be").size(), 1U);
  const Metric metric = metrics_of(pid).at("gleaner_collection_blocked_seconds");
  EXPECT_THAT(metric.labels, HasSubstr("forbids openat"));
  EXPECT_GT(metric.value, 0);

  const Json recovered = counters_of(serve({}, "holed", 20'000).pid());
  EXPECT_GT(recovered.at("skipped_collections"), 0);
  EXPECT_FALSE(recovered.contains("collection_blocked")) << recovered;
}

TEST(Service, TheReportPageSaysWhenAndWhyNothingCouldBeCollected) {
  const Scratch folder;
  const std::string trace = folder / "trace.json";
  serve({"--trace", trace, "--leaks", "reclaim"}, "holed", 30'000).expect_success();
  const std::string page =
      report_of(write_file(trace, replaced(read_file(trace), R"(("remarks":"[^"]*?)part)", "$1<b>")));
  Words reasons;
  for (const Words& row : matches(page, R"(<td>Nothing could be collected<td>[\d.]+ m?s<td>[\d.]+ m?s<td>([^<]*))")) {
    reasons.push_back(replaced(replaced(row[1], "&(lt|#60);", "<"), "&(gt|#62);", ">"));
  }
  EXPECT_THAT(reasons, ElementsAre("the program unmapped <b> of the heap"));
  const Bytes reclaimed = Json::parse(read_file(trace)).at("traceEvents").back().at("args").at("reclaimed_bytes");
  EXPECT_GT(reclaimed, 1_MiB);
  std::ostringstream figure;
  figure << "Reclaimed</dt><dd><b>" << std::fixed << std::setprecision(1) << to_mebibytes(reclaimed) << " MiB";
  EXPECT_THAT(page, HasSubstr(figure.str()));
}

TEST(Service, StacksThatBeginAlikeAtOneDepthKeepTheirOwnSites) {
  for (const std::string& program : {kService, kService + "_with_frame_pointers"}) {
    const std::string list = try_command({"run", "--leaks", "report", "--", program, "branches"}).err;
    const std::vector<Words> sites = matches(list, R"(\n {2}\d+ bytes in (\d+) blocks.*((\n {4}.*)*))");
    EXPECT_EQ(sites.size(), 32U) << list;
    for (const Words& site : sites) {
      int path = 0;
      for (const Words& turn : matches(site[2], "by turn_(left|right)")) path = 2 * path + (turn[1] == "right" ? 1 : 0);
      EXPECT_EQ(std::stoi(site[1]), 10 * (path + 1)) << site[0];
    }
  }
}

TEST(Service, StatAndTheReportShowLeakedAndSwappedBytes) {
  const Scratch folder;
  const Target target = serve({"--trace", folder / "trace.json"}, "serve", 200'000);
  const Json counters = counters_of(target.pid());
  EXPECT_GT(counters.at("swapped_bytes"), 150_MiB);
  EXPECT_FALSE(counters.contains("leak_removal_blocked")) << counters;
  const std::string page = report_of(folder / "trace.json");
  EXPECT_THAT(page, Shows(R"(Leaked</dt><dd><b>[12]\d\d\.\d MiB</b><small>[12]\d\d\.\d MiB of it swapped out)"));
  EXPECT_NE(page.find("area swapped", page.find("The program leaks", page.find("of it swapped out"))), page.npos);
}

TEST(Service, StatAndTheReportSayWhyLeaksStayInMemory) {
  const Scratch folder;
  const Target target = serve({"--trace", folder / "trace.json", "--swap-dir", "/no/such/<folder>"}, "serve", 100'000);
  const Json counters = counters_of(target.pid());
  EXPECT_GT(counters.at("leaked_bytes"), 32_MiB);
  EXPECT_EQ(counters.at("swapped_bytes"), 0);
  EXPECT_THAT(counters.at("leak_removal_blocked").at("reason").get<std::string>(),
              HasSubstr("swap_dir=/no/such/<folder> will not do"));
  EXPECT_THAT(command({"stat", target.pid()}), HasSubstr("\nleaks stay in memory since "));
  EXPECT_THAT(report_of(folder / "trace.json"),
              Shows("<td>Leaks stayed in memory<td>[^<]+<td>the end<td>swap_dir=/no/such/&"));
}

}  // namespace
}  // namespace gleaner::test
