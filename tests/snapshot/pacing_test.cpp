// An allocator that has outrun a cycle waits for it.

#include <thread>

#include "tests/snapshot/support.hpp"

namespace gleaner::test {
namespace {

using namespace std::chrono_literals;

/// Whether this many threads wait for the marker within ten seconds.
bool waiters_come_to(unsigned count) {
  for (int naps = 0; naps < 10000 && waiting_threads() != count; ++naps) std::this_thread::sleep_for(1ms);
  return waiting_threads() == count;
}

/// Runs `body` while a cycle is under way and another thread waits for it. Then ends the cycle.
void beside_a_waiter(const std::function<void()>& body) {
  ASSERT_TRUE(take_snapshot());
  std::thread(wait_for_marker).detach();
  EXPECT_TRUE(waiters_come_to(1));
  body();
  finish_cycle();
  EXPECT_TRUE(waiters_come_to(0));
}

TEST(Pacing, AWaitLastsAsLongAsTheCycleAndIsInItsLogLine) {
  if (is_rerun()) {
    return beside_a_waiter([] {
      std::this_thread::sleep_for(200ms);
      EXPECT_EQ(waiting_threads(), 1U);
    });
  }
  const Outcome outcome = rerun("log=/dev/stderr");
  EXPECT_EQ(outcome.status, 0) << outcome;
  const std::string_view label = "allocators waited ";
  const std::size_t place = outcome.err.rfind(label);
  ASSERT_NE(place, std::string::npos) << outcome;
  EXPECT_GT(std::stod(outcome.err.substr(place + label.size())), 0) << outcome;
}

TEST(Pacing, AChildDoesNotCountItsParentsWaiters) {
  beside_a_waiter([] { EXPECT_EQ(in_child([] { EXPECT_EQ(waiting_threads(), 0U); }), 0); });
}

}  // namespace
}  // namespace gleaner::test
