// histo, why and dump on a known graph. devtools_test.js has the checks that need DevTools' parser.

#include "tests/inspect/support.hpp"

namespace gleaner::test {
namespace {

class Heap : public testing::Test {
 protected:
  void SetUp() override { command({"dump", pid, dump}); }
  void TearDown() override { target.expect_success(); }

  Target target{{kSubject, "graph"}};
  const std::string pid = target.pid();
  const Scratch folder;
  const std::string dump = folder / "known.heapsnapshot";
};

TEST_F(Heap, HistoCountsWhatIsReachableByType) {
  using testing::Contains, testing::Key;
  const Histogram live = histogram(pid);
  const Histogram expected{{"Trunk", {1, 16}},      {"Branch", {2, 32}}, {"Leaf", {3, 96}},
                           {"Link", {1000, 16000}}, {"Value", {1, 16}},  {"shapes::Circle", {7, 224}}};
  for (const auto& row : expected) EXPECT_THAT(live, Contains(row));
  for (const char* dead : {"Garbage", "malloc (5440-byte blocks)"}) EXPECT_THAT(live, Not(Contains(Key(dead))));
  EXPECT_EQ(live.at("shapes::Widget").first, 1);
  EXPECT_THAT(live, Contains(Key(Shows(R"(^Awkward<'\\?"'>$)"))));
  EXPECT_THAT(command({"histo", pid, "--top", "1"}), Shows("^ +objects +bytes +type\n.*\n.* total, .*\n$"));
  EXPECT_EQ(histogram(dump), live);
  EXPECT_EQ(counters_of(pid).at("pauses"), 0);
}

TEST_F(Heap, WhyNamesRootsAndMembersAndMarksAmbiguousWords) {
  for (const std::string& source : {pid, dump}) {
    const auto why = [&](const char* type) { return replaced(command({"why", source, type}), R"( at 0x\w+)", ""); };
    EXPECT_THAT(why("struct Leaf"),
                testing::EndsWith("3 held by global g_trunk in inspect_subject, which retains 144 B\n"
                                  "  (pointer) -> Trunk, retains 144 B\n"
                                  "  .left (pointer) -> Branch, retains 48 B\n"
                                  "  .own (pointer) -> Leaf, retains 32 B\n"));
    EXPECT_THAT(why("Target"), HasSubstr(".target (declared) -> Target"));
    EXPECT_THAT(why("Target"),
                Shows(R"(7 held by global g_shapes .*\n.*\n.*-> shapes::Circle.*\n {2}\.centre \(pointer\))"));
    EXPECT_THAT(why("Victim"),
                Shows(R"(g_digest[\s\S]*\.hash \(ambiguous: its type is (long unsigned int|unsigned long)\))"));
    EXPECT_THAT(why("Value"), Shows("-> Digest.*\n {2}its value in a weak_map"));
    EXPECT_THAT(why("Mapped"), Shows(R"(held by mapping 0x\w+-0x\w+ )"));
    const std::string frame =
        "thread " + pid + R"( "inspect_subject", frame #\d+ .*hold_local.*)" + place("subject.cpp", "hold_local");
    EXPECT_THAT(why("Local"), Shows(frame + R"(.*\n.*\(ambiguous\) -> Local)"));
    EXPECT_THAT(why("circle"), testing::StartsWith("shapes::Circle: 7 objects"));
    expect_refused(try_command({"why", source, "Trunck"}), "no live object .* the nearest is 'Trunk'");
  }
}

TEST_F(Heap, BadFilesAreRefusedAndAnOldDumpOutlivesAFailedOne) {
  const std::string whole = read_file(dump);
  const auto expect_bad = [&](const std::string& text, const char* pattern) {
    expect_refused(try_command({"why", write_file(folder / "bad", text), "Leaf"}), pattern);
  };
  expect_bad("", "not a heap snapshot");
  expect_bad(R"({"snapshot":{}})", "not a heap snapshot");
  expect_bad(whole.substr(0, whole.size() / 2), "cut short");
  expect_bad(whole.substr(0, whole.size() - 10), "cut short");
  expect_bad(replaced(whole, R"("node_count":\d+)", R"("node_count":99999999999)"), "damaged");
  expect_bad(replaced(whole, R"("edges":\[1,1,7)", R"("edges":[1,1,7000000)"), "damaged");
  expect_refused(try_command({"dump", pid, "/no/such/folder/dump"}), "cannot write .*No such file");
  expect_refused(run({"sh", "-c", R"(ulimit -f 8; exec "$@")", "-", GLEANER_COMMAND, "dump", pid, dump}), "too large");
  EXPECT_TRUE(read_file(dump) == whole);
}

TEST(HeapAdvice, WhyGivesTheRemedyForAQueueThatAThreadHolds) {
  Target target({kSubject, "queue"});
  EXPECT_THAT(command({"why", target.pid(), "Link"}), Shows(R"(held by thread[\s\S]*unlink each node as it leaves)"));
  target.expect_success();
}

}  // namespace
}  // namespace gleaner::test
