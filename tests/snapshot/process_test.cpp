// The program does not notice the snapshot's process, and loses nothing if that dies.

#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>

#include "tests/snapshot/support.hpp"
#include "tests/support/kernel.hpp"

namespace gleaner::test {
namespace {

/// Zombies count too.
std::vector<pid_t> children() {
  std::vector<pid_t> found;
  for (const auto& process : std::filesystem::directory_iterator("/proc")) {
    if (std::isdigit(process.path().filename().c_str()[0]) == 0) continue;
    const std::string status = read_file(process.path() / "status");
    if (status.find("PPid:\t" + std::to_string(getpid()) + "\n") != std::string::npos)
      found.push_back(std::stoi(process.path().filename()));
  }
  return found;
}

TEST(Process, GivesNoSignalAndNoChildToWaitFor) {
  static volatile std::sig_atomic_t signals = 0;
  const auto before = std::signal(SIGCHLD, [](int) { signals = 1; });
  ASSERT_TRUE(take_snapshot());
  EXPECT_EQ(children().size(), 1U);
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
  finish_cycle();
  EXPECT_EQ(children().size(), 0U);
  EXPECT_EQ(signals, 0);
  std::signal(SIGCHLD, before);
}

TEST(Process, HoldsNoDescriptorOpen) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  ASSERT_TRUE(take_snapshot());
  await_marks();
  close(ends[1]);
  pollfd reader{ends[0], POLLIN, 0};
  EXPECT_EQ(poll(&reader, 1, 0), 1);
  EXPECT_EQ(reader.revents, POLLHUP);
  finish_cycle();
  close(ends[0]);
}

TEST(Process, RunsNoHandlerOfTheProgram) {
  const auto before = std::signal(SIGTERM, [](int) { _exit(1); });
  const weak<Counted> revived = gc_new<Counted>(new_counter());
  ASSERT_TRUE(take_snapshot());
  await_marks();
  ASSERT_EQ(kill(children().at(0), SIGTERM), 0);
  EXPECT_NE(revived.get(), nullptr);  // The child must live to trace this.
  finish_cycle();
  std::signal(SIGTERM, before);
}

TEST(Process, GivesWayToAPauseIfItIsKilledOrStopped) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    static std::array<Counted*, kPrizes> kept;
    const std::atomic<int>& live = put_prizes(kept.data());
    const std::atomic<int>& dead = drop_prizes();
    const weak<Counted> revived = kept[0];
    ASSERT_TRUE(take_snapshot());
    const pid_t child = children().at(0);
    siginfo_t info;
    ASSERT_EQ(kill(child, signal), 0);
    // The background thread may have reaped it already.
    ASSERT_TRUE(waitid(P_PID, static_cast<id_t>(child), &info, WEXITED | WSTOPPED | WNOWAIT | __WALL) == 0 ||
                errno == ECHILD);
    EXPECT_NE(revived.get(), nullptr);
    finish_failed_cycle();
    EXPECT_EQ(live, 0);
    EXPECT_GT(dead, kPrizes / 2);
    EXPECT_EQ(children().size(), 0U);
    ASSERT_TRUE(take_snapshot());
    finish_cycle();
  }
}

TEST(Process, IsLeftAloneByAChildThatTheProgramForksDuringTheCycle) {
  static std::array<Counted*, kPrizes> kept;
  const std::atomic<int>& live = put_prizes(kept.data());
  const std::atomic<int>& dead = drop_prizes();
  const weak<Counted> revived = kept[0];
  const auto expect_the_right_deaths = [&] {
    run_destructors();
    EXPECT_EQ(live, 0);
    EXPECT_GT(dead, kPrizes / 2);
  };
  ASSERT_TRUE(take_snapshot());
  const int during_marking = in_child([&] {
    collect_fully();
    ASSERT_TRUE(take_snapshot());
    finish_cycle();
    expect_the_right_deaths();
  });
  EXPECT_EQ(during_marking, 0);
  EXPECT_NE(revived.get(), nullptr);
  hand_over();
  const int before_sweep = in_child([&] {
    finish_cycle();
    expect_the_right_deaths();
  });
  EXPECT_EQ(before_sweep, 0);
  finish_cycle();
  expect_the_right_deaths();
}

TEST(Process, LeavesNoOrphanAtExitAndNoChildAfterExec) {
  ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  EXPECT_EQ(in_child([] { std::exit(take_snapshot() ? 0 : 1); }), 0);
  EXPECT_EQ(children().size(), 0U);
  EXPECT_EQ(in_child([] { take_snapshot() ? execlp("true", "true", nullptr) : 0, _exit(1); }), 0);
  EXPECT_EQ(children().size(), 0U);

  // A process that is killed can reap nothing, but its snapshot dies with it.
  EXPECT_EQ(in_child([] { take_snapshot() ? raise(SIGKILL) : 0; }), SIGKILL);
  int status = 0;
  EXPECT_GT(wait(&status), 0);
  EXPECT_TRUE(status == SIGKILL || status == 0) << status;
  prctl(PR_SET_CHILD_SUBREAPER, 0);
}

TEST(Process, IsNotMadeUnderAFilterThatKillsForWhatItNeeds) {
  for (const unsigned call : {SYS_clone, SYS_wait4, SYS_getppid}) {
    const int status = in_child([call] {
      ASSERT_TRUE(install_filter_that_kills_for(call));
      EXPECT_FALSE(take_snapshot());
      collect_fully();
    });
    EXPECT_EQ(status, 0) << "system call " << call;
  }
}

TEST(Process, StopsTheProgramIfItsVerifierFindsAFault) {
  if (is_rerun()) {
    Counted* volatile only_on_the_stack = gc_new<Counted>(new_counter());
    take_snapshot();
    finish_collection();
    return keep_alive(only_on_the_stack);
  }
  const Outcome outcome = rerun("verify=on,fault=missed_root");
  EXPECT_EQ(outcome.status, -SIGABRT) << outcome;
  EXPECT_NE(outcome.err.find("a reachable object was not marked"), std::string::npos) << outcome;
  EXPECT_NE(outcome.err.find("snapshot"), std::string::npos) << outcome;
}

}  // namespace
}  // namespace gleaner::test
