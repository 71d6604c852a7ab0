// Counting live objects, and the GoogleTest assertions that build on it.
#include <gtest/gtest-spi.h>

#include <gleaner/gtest.hpp>

#include "tests/api/common.hpp"

namespace gleaner::test {

struct Session {
  Session* next = nullptr;
  std::string user = std::string(40, 'u');
};
struct Widget : collected {};
struct Button : Widget {};

Session* volatile open_sessions;

namespace {

TEST(LiveCount, CountsReachableObjectsOfExactlyOneType) {
  std::vector<void*> held;
  leaving_no_trace([&] {
    for (int i = 0; i < 30; ++i) gc_new<Session>();
    held = {gc_new<Session>(gc_new<Session>()), gc_new_array<Session>(5), new Widget, new Button, gc_new<Button>(),
            gc_new_trailing<Session, char>(9)};
  });
  EXPECT_EQ(live_count<Session>(), 3U);
  EXPECT_EQ(live_count<Session[]>(), 1U);
  EXPECT_EQ(live_count<Widget>(), 1U);
  EXPECT_EQ(live_count<const Button>(), 2U);
  explicit_bzero(held.data(), held.size() * sizeof(void*));
  EXPECT_EQ(live_count<Session>(), 0U);
}

TEST(LiveCount, AScopeThatDropsItsObjectsLeavesNothing) {
  const Session* earlier = gc_new<Session>();
  GLEANER_EXPECT_NO_LEAKS({
    Session* ring = gc_new<Session>();
    ring->next = gc_new<Session>(ring);
  });
  GLEANER_ASSERT_NO_LEAKS(keep_alive(make_list(100'000)));
  keep_alive(earlier);
}

TEST(LiveCount, AFailureSaysWhatHoldsTheObjects) {
  const testing::AssertionResult result = leaves_nothing([] { open_sessions = gc_new<Session>(gc_new<Session>()); });
  EXPECT_FALSE(result);
  EXPECT_THAT(result.message(), testing::AllOf(testing::StartsWith("2 objects were left behind"),
                                               testing::HasSubstr("global gleaner::test::open_sessions")));
  // As many die as are made, which a plain count would miss.
  EXPECT_NONFATAL_FAILURE(GLEANER_EXPECT_NO_LEAKS(open_sessions->next = gc_new<Session>()), "1 object was left behind");
  EXPECT_TRUE(leaves_nothing<Widget>([] { open_sessions = gc_new<Session>(); }));
  EXPECT_FALSE((leaves_nothing<Widget, Session>([] { open_sessions = gc_new<Session>(); })));
  open_sessions = nullptr;
}

}  // namespace
}  // namespace gleaner::test
