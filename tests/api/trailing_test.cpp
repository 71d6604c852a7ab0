// Objects with a trailing array.
#include "tests/api/common.hpp"

namespace gleaner::test {
namespace {

struct Header {
  std::uint32_t length;
};

TEST(Allocation, TrailingPointersKeepTheirTargets) {
  for (const std::uint32_t length : {0U, 1U, 7U, 1000U, 100'000U}) {
    Header* tuple = nullptr;
    leaving_no_trace([&] {
      tuple = gc_new_trailing<Header, Link*>(length, length);
      for (std::uint32_t i = 0; i < length; ++i) {
        ASSERT_EQ(std::exchange(trailing<Link*>(tuple)[i], make_list(2)), nullptr);
      }
    });
    collect_and_reuse();
    const Header* view = tuple;
    ASSERT_EQ(view->length, length);
    EXPECT_TRUE(std::all_of(trailing<Link*>(view), trailing<Link*>(view) + length,
                            [](const Link* list) { return is_whole(list, 2); }));
  }
}

TEST(Allocation, TrailingElementsAreAlignedAndTheirCountIsChecked) {
  struct alignas(128) Wide {
    int value = 5;
  };
  const Wide* elements = trailing<Wide>(gc_new_trailing<Header, Wide>(3));
  EXPECT_EQ(Address::of(elements).value() % 128, 0U);
  EXPECT_EQ(elements[2].value, 5);
  EXPECT_THROW((gc_new_trailing<Header, long>(SIZE_MAX / 4)), std::bad_alloc);
}

std::atomic<int> elements_destroyed, heads_destroyed;

struct TrailingElement {
  ~TrailingElement() { ++elements_destroyed; }
};

struct Head {
  explicit Head(bool fails) {
    if (fails) throw std::runtime_error("refused");
  }
  ~Head() {
    EXPECT_EQ(elements_destroyed % 10, 0) << "the object goes before its elements";
    ++heads_destroyed;
  }
};

TEST(Destructors, TrailingElementsAreDestroyedOnce) {
  elements_destroyed = heads_destroyed = 0;
  leaving_no_trace([] {
    EXPECT_THROW((gc_new_trailing<Head, TrailingElement>(10, true)), std::runtime_error);
    EXPECT_EQ(elements_destroyed, 10);
    gc_delete(gc_new_trailing<Head, TrailingElement>(10, false));
    EXPECT_EQ(elements_destroyed, 20);
    gc_new_trailing<Head, TrailingElement>(10, false);
    gc_new_trailing<Head, TrailingElement>(0, false);
  });
  collect_fully();
  EXPECT_EQ(elements_destroyed, 30);
  EXPECT_EQ(heads_destroyed, 3);
}

}  // namespace
}  // namespace gleaner::test
