// What the thread that runs destructors holds when it is not running one.

#include <sched.h>

#include "tests/threads/common.hpp"

namespace gleaner::test {
namespace {

TEST(DestructorThread, HoldsNoSlotOnceCollectHasReturned) {
  if (passes_alone("")) return;
  // On one processor and at the lowest priority, the thread is preempted just as it wakes the caller of collect().
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  struct Demoting : Counted {
    using Counted::Counted;
    ~Demoting() {
      const sched_param priority{};
      sched_setscheduler(0, SCHED_IDLE, &priority);
    }
  };
  [[maybe_unused]] static Demoting* volatile held;
  std::atomic<int>& destroyed = new_counter();
  for (int round = 1; round <= 30; ++round) {
    leaving_no_trace([&] { held = gc_new<Demoting>(destroyed); });
    collect_fully();
    held = nullptr;
    collect_fully();
    ASSERT_EQ(destroyed, round);
  }
}

}  // namespace
}  // namespace gleaner::test
