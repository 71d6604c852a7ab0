// Files that Gleaner 0.1.0 wrote still open whole. The figures are those that its own command gave.

#include "tests/inspect/support.hpp"

namespace gleaner::test {
namespace {

std::string released(const std::string& name) {
  return run({"gzip", "-dc", GLEANER_SOURCE_DIR "/tests/inspect/released/" + name + ".gz"}).out;
}

void expect_released_rows(const std::string& file) {
  const Json table = Json::parse(command({"histo", file, "--json"}));
  Json rows;
  for (const Json& row : table.at("types")) rows.push_back({row.at("name"), row.at("objects"), row.at("bytes")});
  EXPECT_EQ(rows, R"json([["Crate", 496, 3975936], ["malloc (large blocks)", 1, 72720],
                          ["malloc (48-byte blocks)", 1, 48]])json"_json);
}

TEST(Released, AHeapDump) {
  const Scratch folder;
  const std::string dump = write_file(folder / "dump.heapsnapshot", released("dump.heapsnapshot"));
  expect_released_rows(dump);
  EXPECT_THAT(command({"why", dump, "Crate"}),
              Shows("496 held by global hoard in hoarder, which retains 3.8 MiB\n.* Crate at 0x1d30381fddf0"));
}

TEST(Released, ARawCaptureAndTheDumpThatIsMadeFromIt) {
  const Scratch folder;
  const std::string raw = write_file(folder / "capture.raw", released("capture.raw")), dump = raw + ".heapsnapshot";
  command({"dump", raw, dump});
  for (const std::string& file : {raw, dump}) {
    expect_released_rows(file);
    EXPECT_THAT(command({"why", file, "Crate"}),
                Shows(R"(496 held by mapping .*hoarder, which retains 3.8 MiB\n {2}\+0xb0 .* at 0x1d30381fddf0)"));
  }
  const std::string later = write_file(folder / "later.raw", read_file(raw).replace(8, 5, "9.9.9"));
  expect_refused(try_command({"histo", later}), "another version");
}

TEST(Released, ATraceWhichHasNoFiguresForLeaksOrStalls) {
  const Scratch folder;
  std::string trace = released("trace.json");
  const std::string text =
      replaced(replaced(report_of(write_file(folder / "trace.json", trace)), "<[^>]*>", "\t"), "\t+", " ");
  for (const char* figure : {"Collections 10 1 young, 9 whole-heap", "Longest pause 13.7 ms median 0.50 ms",
                             "Time paused 71.7% 31.6 ms in 10 pauses", "Allocated 3.9 MiB 87.5 MiB a second",
                             "Largest heap 4.0 MiB 3.9 MiB in use at the end", "The heap reached its limit."}) {
    EXPECT_THAT(text, HasSubstr(figure));
  }
  EXPECT_THAT(text, Not(Shows("Leaked|Longest stall")));

  const std::string later =
      write_file(folder / "later.json", trace.insert(trace.find(R"("collector":"cms")"), R"("format":3,)"));
  expect_refused(try_command({"report", later, "-o", later + ".html"}), "format 3, from a later version");
}

}  // namespace
}  // namespace gleaner::test
