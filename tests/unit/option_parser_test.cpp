// The option parser: typed forms, complaints, and a seeded fuzzer.
#include "runtime/base/option_parser.hpp"

#include <gmock/gmock.h>

#include <random>
#include <string>

namespace gleaner::runtime {
namespace {

/// The options that differ from their defaults, in the clean form, or else "error: " and the complaint.
std::string reading_of(std::string_view text) {
  Options parsed;
  Complaint complaint = parse_options(text, parsed);
  if (!complaint) complaint = check_options(parsed);
  if (complaint) return std::string("error: ") + complaint->c_str();
  std::string clean;
  for (const OptionSpec& spec : option_table()) {
    std::string value;
    if (spec.kind == OptionKind::path) {
      for (const char c : std::string_view((parsed.*spec.path).data())) value.append(c == '"' ? 2 : 1, c);
      if (!value.empty()) value.insert(0, 1, '"').push_back('"');
    } else if (spec.load(parsed) != spec.load(Options{})) {
      value = format_value(spec, spec.load(parsed)).view();
    }
    if (!value.empty()) clean.append(clean.empty() ? "" : ",").append(spec.name).append("=").append(value);
  }
  return clean;
}

TEST(OptionParser, StoresEachKindOfValue) {
  Options parsed;
  ASSERT_FALSE(
      parse_options("collector=parnew,max_heap=1.5g,max_pause=2.5ms,workers=3,tracking=off,log=/a/%p", parsed));
  EXPECT_EQ(parsed.collector, CollectorKind::parnew);
  EXPECT_EQ(parsed.max_heap, 1536_MiB);
  EXPECT_EQ(parsed.max_pause, std::chrono::microseconds(2500));
  EXPECT_EQ(parsed.workers, 3U);
  EXPECT_FALSE(parsed.tracking);
  EXPECT_STREQ(parsed.log.data(), "/a/%p");
}

TEST(OptionParser, TypedFormsMeanTheCleanOne) {
  for (const char* typed :
       {"collector=serial,max_heap=512M,verify=on", "collector=Serial, max_heap=512MiB, verify,",
        " collector = SERIAL ; max-heap = 512 MB ; verify = true ", "collector=serial max_heap=0.5g verify",
        "# a, b\ncollector=serial  # why=not\nmax_heap=512m\nverify # c", "--collector serial --max-heap 512m --verify",
        "\ufeffcollector=serial\r\nMAX_HEAP=512\u00a0Mi\r\nverify=1\r\n",
        "\"collector=serial,maxHeap=536870912,verify=yes\"\n",
        "verify collector: 'serial',,max_heap=1g,max_heap=\"524288k\""}) {
    EXPECT_EQ(reading_of(typed), "collector=serial,max_heap=512m,verify=on") << typed;
  }
  for (const char* typed : {"max_pause=2", "max_pause=2 MS", "max_pause=2000\u00b5s", "max_pause=.002s"}) {
    EXPECT_EQ(reading_of(typed), "max_pause=2ms") << typed;
  }
  EXPECT_EQ(reading_of("start_occupancy=70 %,workers=auto"), "start_occupancy=70%");
  EXPECT_EQ(reading_of(" , "), "");
}

TEST(OptionParser, PathsStayText) {
  EXPECT_EQ(reading_of("log=My Logs/gc %p.txt verify=on"), "log=\"My Logs/gc %p.txt\",verify=on");
  EXPECT_EQ(reading_of("log='a, verify=on; it''s'"), "log=\"a, verify=on; it's\"");
  EXPECT_EQ(reading_of("log=trace"), "log=\"trace\"");
  EXPECT_EQ(reading_of("log=a,log="), "");
}

TEST(OptionParser, ComplaintsNameTheCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"max_haep=1g", "no option 'max_haep'; the nearest is 'max_heap'"},
      {"-Xmx512m", "the nearest is 'max_heap'"},
      {"young=1m", "the nearest is 'young_size'"},
      {"collector=paralel", "the nearest is 'parallel'"},
      {"max_heap=512", "max_heap cannot be '512': it takes 1m to 64t, or auto"},
      {"max_heap=-1g", "max_heap cannot be"},
      {"max_heap=1,5g", "max_heap cannot be"},
      {"max_heap=99999999999999999999999g", "max_heap cannot be"},
      {"max_heap=", "max_heap cannot be"},
      {"max_heap", "max_heap needs a value"},
      {"workers=1.5", "workers cannot be"},
      {"max_tenuring=16", "it takes 0 to 15"},
      {"verify=maybe", "on or off"},
      {"verify=\x1b[2J", "'?[2J'"},
      {"=1", "a name is missing"},
      {"log='open", "closing quote"},
      {"min_heap=2g,max_heap=1g", "min_heap=2g is more than max_heap=1g"},
      {"fail_on_leaks,leaks=reclaim", "needs leaks=report"},
      {"log=" + std::string(1024, 'x'), "longer than 1023"},
      {"log='" + std::string(2000, 'x') + "'", "longer than 1023"},
      {std::string(20000, ' '), "longer than 16384"},
  };
  for (const auto& [typed, expected] : cases) {
    EXPECT_THAT(reading_of(typed), testing::AllOf(testing::StartsWith("error: "), testing::HasSubstr(expected)));
  }
}

TEST(OptionParser, FuzzedTextIsRefusedOrSurvivesARoundTrip) {
  const char* values[] = {"1", "7", "64", "1.5g", "2 ms", "on", "off", "g1", "auto", "keep", "'a''b'", "50%"};
  const char* noise[] = {",", " ",  "=",    "\"",     "'", ".",   "0", "99999",
                         "-", "\n", "\xc2", "\u00a0", "k", "log", ":", "#"};
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 30'000; ++round) {
    std::string text;
    for (auto items = 1 + random() % 2; items > 0; --items) {
      text.append(option_table()[random() % option_table().size()].name).append("=");
      text.append(values[random() % std::size(values)]).append(",");
    }
    for (auto edits = random() % 3; edits > 0; --edits) {
      text.replace(random() % text.size(), random() % 2, noise[random() % std::size(noise)]);
    }
    const std::vector<char> exact(text.begin(), text.end());  // Lets a sanitizer see any read past the end.
    const std::string reading = reading_of({exact.data(), exact.size()});
    if (reading.starts_with("error: ")) continue;
    ++accepted;
    ASSERT_EQ(reading_of(reading), reading) << text;
  }
  EXPECT_GT(accepted, 1000);
}

}  // namespace
}  // namespace gleaner::runtime
