// Runs the cases of c_cases.c.
#include <gleaner/gc.h>

#include "tests/api/c_cases.h"
#include "tests/api/common.hpp"

void c_expect(bool holds, const char* text, int line) {
  if (!holds) ADD_FAILURE_AT("c_cases.c", line) << text;
}
void c_leaving_no_trace(void (*work)()) { gleaner::test::leaving_no_trace(work); }
void c_collect_fully() { gleaner::test::collect_fully(); }
void c_make_garbage(size_t bytes) { gleaner::test::make_garbage(bytes); }

namespace gleaner::test {
namespace {

class FromC : public testing::TestWithParam<std::size_t> {};

TEST_P(FromC, Case) {
  const c_case& chosen = c_cases[GetParam()];
  if (chosen.options == nullptr || !passes_alone(chosen.options)) chosen.run();
}

std::size_t count_c_cases() {
  std::size_t count = 0;
  while (c_cases[count].name != nullptr) ++count;
  return count;
}

INSTANTIATE_TEST_SUITE_P(, FromC, testing::Range<std::size_t>(0, count_c_cases()),
                         [](const auto& test) { return c_cases[test.param].name; });

TEST(Finalizers, PlainFreeCancelsOne) {
  std::atomic<int>& ran = new_counter();
  leaving_no_trace([&] {
    for (const bool is_freed : {false, true}) {
      void* block = gleaner_malloc(100'000);
      gleaner_set_finalizer(
          block, [](void* /*block*/, void* count) { ++*static_cast<std::atomic<int>*>(count); }, &ran);
      if (is_freed) std::free(block);
    }
  });
  collect_fully();
  collect_fully();
  EXPECT_EQ(ran, 1);
}

}  // namespace
}  // namespace gleaner::test
