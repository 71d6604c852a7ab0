// GoogleTest assertions that a piece of code leaves no collected objects behind: see docs/api.md.
#pragma once

#include "gleaner/gc.hpp"

#if __cplusplus >= 201703L
#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <memory>
#include <string>

namespace gleaner {
namespace detail {

/// The pointers that `body` leaves in its registers and frames are gone when this returns.
template <class Body>
[[gnu::noinline]] void call_in_own_frame(Body& body) {
  body();
}

[[gnu::noinline, gnu::no_sanitize_address]] inline void wipe_dead_frames() noexcept {
  char frames[16384];
  explicit_bzero(frames, sizeof frames);
}

}  // namespace detail

/// Calls `body()`, and fails if collected objects that were not live before it are live afterwards. The message says
/// what holds them. With `Types`, only objects of those types count.
template <class... Types, class Body>
::testing::AssertionResult leaves_nothing(Body&& body) {
  const std::array<detail::type_filter, sizeof...(Types)> filters{detail::filter_for<Types>()...};
  std::string report(16384, '\0');
  std::size_t count = 0;
  detail::baseline* before = nullptr;
  const char* failure = detail::gleaner_baseline_take(filters.data(), filters.size(), &before);
  const std::unique_ptr<detail::baseline, void (*)(detail::baseline*)> owner(before, detail::gleaner_baseline_free);
  detail::call_in_own_frame(body);
  detail::wipe_dead_frames();
  collect();  // A destructor may let go of further objects.
  if (failure == nullptr) failure = detail::gleaner_baseline_compare(before, &count, report.data(), report.size());
  if (failure != nullptr) return ::testing::AssertionFailure() << "the heap could not be inspected: " << failure;
  if (count == 0) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << count << (count == 1 ? " object was" : " objects were") << " left behind\n"
                                       << report.c_str();
}

}  // namespace gleaner

/// Runs the statements, and fails the test if they leave collected objects behind.
#define GLEANER_EXPECT_NO_LEAKS(...) EXPECT_TRUE(::gleaner::leaves_nothing([&] { __VA_ARGS__; }))
#define GLEANER_ASSERT_NO_LEAKS(...) ASSERT_TRUE(::gleaner::leaves_nothing([&] { __VA_ARGS__; }))
#endif
