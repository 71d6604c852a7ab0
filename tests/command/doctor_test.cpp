// gleaner doctor, under filters that kill.
#include <sys/syscall.h>

#include <thread>

#include "tests/command/command.hpp"
#include "tests/support/kernel.hpp"

namespace gleaner::test {
namespace {

/// The filter goes on a thread of its own, which passes it on to the command and then ends.
Outcome doctor_killed_for(unsigned call) {
  Outcome outcome;
  std::thread([&] {
    ASSERT_TRUE(install_filter_that_kills_for(call));
    outcome = gleaner({"doctor"});
  }).join();
  return outcome;
}

TEST(Doctor, SaysWhatFollowsWithoutMincore) {
  const Outcome outcome = doctor_killed_for(SYS_mincore);
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.out, testing::AllOf(HasSubstr("no: a seccomp filter kills"), HasSubstr("add mincore"),
                                          Not(HasSubstr("Everything works"))));
}

TEST(Doctor, FailsWhereProgramsWouldBeKilled) {
  for (const unsigned call : {SYS_shmget, SYS_sysinfo}) {
    const Outcome outcome = doctor_killed_for(call);
    EXPECT_EQ(outcome.status, 1) << outcome;
    EXPECT_THAT(outcome.out, HasSubstr("would kill programs here"));
  }
}

}  // namespace
}  // namespace gleaner::test
