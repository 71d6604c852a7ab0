// Attaching to a process: whom it works for, who may do it, and that the target is never harmed.

#include <list>

#include "tests/inspect/support.hpp"

namespace gleaner::test {
namespace {

namespace fs = std::filesystem;

const Words kWaiter{"sh", "-c", "echo ready; read line; exit 0"};

std::string times_slept(const Process& process) { return process.status("voluntary_ctxt_switches"); }

/// Counts the open descriptors for which `wanted(number, path)` holds.
long count_descriptors(const Process& process, const std::function<bool(int, const fs::path&)>& wanted) {
  return std::ranges::count_if(fs::directory_iterator("/proc/" + process.pid() + "/fd"),
                               [&](const fs::path& path) { return wanted(std::stoi(path.filename()), path); });
}

TEST(Attach, StatGivesWhatStatsDoesAndDoesNotWakeTheProcess) {
  const Target target({kSubject, "stats"});
  const std::string pid = target.pid();
  ASSERT_TRUE(target.comes_to_state('S'));
  const std::string before = times_slept(target);
  const Json own = Json::parse(target.said.at(1));
  const Json seen = counters_of(pid);
  EXPECT_GT(own.at("full_collections"), 0);
  EXPECT_GT(own.at("live_bytes"), 0);
  for (const auto& item : own.items()) EXPECT_EQ(seen.at(item.key()), item.value()) << item.key();
  EXPECT_THAT(command({"stat", " " + pid + " "}),
              Shows("(^|\n)full_collections +" + own.at("full_collections").dump() + "\n"));
  EXPECT_EQ(split(command({"stat", pid, "--every", "1ms", "--count", "3"})).size(), 4U);
  EXPECT_EQ(times_slept(target), before);

  target.send(SIGSTOP);
  ASSERT_TRUE(target.comes_to_state('T'));
  EXPECT_EQ(counters_of(pid).at("pauses"), own.at("pauses"));
  expect_refused(try_command({"histo", pid}), "is stopped");
}

TEST(Attach, AnIdlePreloadedProgramKeepsItsOneThreadAndItsDescriptors) {
  Target target(Words{GLEANER_COMMAND, "run", "--"} + kWaiter);
  const auto descriptors = [&] { return count_descriptors(target, [](int number, auto&) { return number < 100; }); };
  const long before = descriptors();
  EXPECT_THAT(command({"histo", target.pid()}), Shows(R"(malloc \(\d+-byte blocks\))"));
  EXPECT_THAT(command({"stack", target.pid()}), Shows("#[0-2] +read "));
  EXPECT_EQ(target.status("Threads"), "1");
  EXPECT_TRUE(eventually([&] { return descriptors() == before; }));
  target.expect_success();
}

TEST(Attach, StackNamesFramesLinesAndTheObjectsThatTheyHold) {
  for (const char* mode : {"idle", "main_exits"}) {
    const Target target({kSubject, mode});
    const std::string frame = R"(hold_local\(\) \(\S*)" + place("subject.cpp", "hold_local") + R"(\))";
    EXPECT_THAT(command({"stack", target.pid()}), Shows(frame + R"(\n( {8}.*\n)* {8}\S+ -> Local at 0x)"));
  }
}

TEST(Attach, ADeadlockedProgramThatBlocksEverySignalAnswers) {
  const Target target({kSubject, "deadlock"});
  EXPECT_EQ(matches(command({"stack", target.pid()}), "take_both").size(), 2U);
  EXPECT_THAT(command({"histo", target.pid()}), HasSubstr("total"));
}

TEST(Attach, SleepsAreNotCutShort) {
  Target target({kSubject, "sleep"});
  for (int round = 0; round < 15; ++round) command({"histo", target.pid()});
  target.expect_success();
}

TEST(Attach, ABusyProgramIsUnharmedBySeveralToolsAtOnceUnderCollection) {
  for (const std::string collector : {"cms", "g1"}) {
    Target target({"GLEANER_OPTIONS=collect_every=1m,verify=on,collector=" + collector, kSubject, "churn"});
    const std::string pid = target.pid();
    const Json before = counters_of(pid);
    for (int round = 0; round < 3; ++round) {
      std::list<Process> tools;
      for (const Words& words : {Words{"histo", pid}, Words{"stack", pid}, Words{"dump", pid, "/dev/null"}}) {
        tools.emplace_back(Words{"sh", "-c", R"(exec "$@" >/dev/null)", "-", GLEANER_COMMAND} + words);
      }
      for (Process& tool : tools) tool.expect_success();
    }
    EXPECT_TRUE(eventually([&] { return counters_of(pid).at("pauses") > before.at("pauses"); }));
    target.expect_success();
  }
}

TEST(Attach, AForkedChildThatClosedItsDescriptorsHasCountersOfItsOwn) {
  const Target parent({kSubject, "fork"});
  const std::string child = parent.said.at(0);
  EXPECT_EQ(counters_of(parent.pid()).at("full_collections"), 0);
  EXPECT_GT(counters_of(child).at("full_collections"), 0);
  EXPECT_EQ(histogram(child).at("Local"), Row(1, 16));
}

void expect_refused_without_a_signal(const Words& program, const std::string& pattern) {
  Target target(program);
  ASSERT_TRUE(target.comes_to_state('S'));
  const std::string before = times_slept(target);
  for (const char* tool : {"stat", "histo", "stack"}) expect_refused(try_command({tool, target.pid()}), pattern);
  EXPECT_EQ(times_slept(target), before);
  target.expect_success();
}

TEST(Attach, WrongTargetsGetAClearErrorAndNoSignal) {
  expect_refused_without_a_signal(kWaiter, "does not run on Gleaner");
  expect_refused_without_a_signal({kSubject, "version"}, R"(runs Gleaner 99\.9, and this)");
  expect_refused(try_command({"stat", "99999999"}), "there is no process 99999999");
  expect_refused(try_command({"histo", std::string(30, '9')}), "there is no process");
  expect_refused(try_command({"stack", "server"}), "'server' is not a process id");
  expect_refused(try_command({"histo", "/no/such/dump"}), "neither a process id nor a file");
}

/// Starts a dump, and suspends the tool while the target is sending.
std::unique_ptr<Process> suspended_dump(const Target& target, const std::string& file) {
  const auto is_sending = [&] {
    return count_descriptors(target, [](int number, const fs::path& path) {
             std::error_code closed_meanwhile;
             return number > 2 && fs::is_socket(path, closed_meanwhile);
           }) != 0;
  };
  for (;;) {
    auto tool = std::make_unique<Process>(Words{GLEANER_COMMAND, "dump", target.pid(), file});
    while (!is_sending() && !tool->is_in_state('Z')) {
    }
    tool->send(SIGSTOP);
    EXPECT_TRUE(eventually([&] { return tool->is_in_state('T') || tool->is_in_state('Z'); }));
    if (tool->is_in_state('T') && is_sending()) return tool;
    // It was too quick to catch, unless it failed.
    if (tool->is_in_state('Z') && tool->wait().status != 0) throw std::runtime_error(tool->wait().err);
    tool.reset();
    fs::remove(file);
  }
}

TEST(Attach, EitherSideMayDieMidwayAndNoPartOfADumpIsLeft) {
  const Scratch folder;
  const Target target({kSubject, "large"});
  suspended_dump(target, folder / "dump").reset();
  EXPECT_EQ(histogram(target.pid()).at("Link").first, 1'000'000);

  const std::unique_ptr<Process> orphaned = suspended_dump(target, folder / "dump");
  target.send(SIGKILL);
  orphaned->send(SIGCONT);
  expect_refused(orphaned->wait(), "ended");
  EXPECT_TRUE(fs::is_empty(folder / ""));
}

TEST(Attach, ASuspendedToolDoesNotKeepTheProgramStopped) {
  const Scratch folder;
  Target target({kSubject, "large"});
  const std::unique_ptr<Process> tool = suspended_dump(target, folder / "dump");
  target.expect_success();
}

TEST(Attach, OnlyTheSameUserAndRootMayAttach) {
  // Other users may be unable to reach the build folder, so they get a copy.
  const Scratch prefix;
  fs::permissions(prefix / "", fs::perms{0755});
  const fs::path build = GLEANER_BINARY_DIR;
  ASSERT_EQ(run({"cp", "-RP", build / "bin", build / "lib", kSubject, prefix / ""}).status, 0);
  const bool is_root = getuid() == 0;
  const auto command_as = [&](const std::string& user) {
    const Words change_user{"-C", "/", "setpriv", "--reuid", user, "--regid", user, "--clear-groups"};
    return (is_root ? change_user : Words{}) + Words{prefix / "bin/gleaner"};
  };
  const Words owner = command_as("60001"), stranger = command_as("60002");
  Target open(owner + Words{"run", "--", prefix / "inspect_subject", "idle"});
  const Target closed(owner + Words{"run", "--", prefix / "inspect_subject", "undumpable"});
  for (const char* tool : {"stat", "histo"}) {
    EXPECT_EQ(run(owner + Words{tool, open.pid()}).status, 0);
    expect_refused(run(owner + Words{tool, closed.pid()}), "undumpable");
    if (is_root) expect_refused(run(stranger + Words{tool, open.pid()}), "belongs to another user");
  }
  open.expect_success();
}

}  // namespace
}  // namespace gleaner::test
