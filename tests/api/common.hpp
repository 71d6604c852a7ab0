// Types and steps that the API tests share.
#pragma once

#include <gmock/gmock.h>

#include "tests/support/collecting.hpp"
#include "tests/support/rerun.hpp"

namespace gleaner::test {

struct Link {
  Link* next = nullptr;
  std::uint64_t value = 0;
};

/// Its values count down to 1.
inline Link* make_list(std::uint64_t length) {
  Link* list = nullptr;
  for (std::uint64_t value = 1; value <= length; ++value) list = gc_new<Link>(list, value);
  return list;
}

inline bool is_whole(const Link* list, std::uint64_t length) {
  for (; list != nullptr && list->value == length; list = list->next) --length;
  return list == nullptr && length == 0;
}

/// Collects, and reuses the freed slots.
inline void collect_and_reuse() {
  collect_fully();
  make_garbage(512_KiB);
}

/// `hold` stores the only pointer to a new object, and `take` removes it and gives it back. The object must live for
/// just that long.
template <class Hold, class Take>
void expect_held_between(Hold hold, Take take) {
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] { hold(gc_new<Counted>(destroyed)); });
  collect_and_reuse();
  EXPECT_EQ(destroyed, 0);
  leaving_no_trace([&] { EXPECT_TRUE(take()->intact()); });
  collect_fully();
  EXPECT_EQ(destroyed, 1);
}

}  // namespace gleaner::test
