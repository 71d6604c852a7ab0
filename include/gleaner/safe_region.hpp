// Blocking without holding up collections.
#pragma once

#include <functional>
#include <memory>
#include <new>
#include <optional>
#include <type_traits>
#include <utility>

#include "gleaner/detail/abi.hpp"

namespace gleaner {
namespace detail {

using region_body = void (*)(void* result, void* callable);

/// Calls `body(result, callable)`, and gives `result`.
extern "C" GLEANER_API void* gleaner_safe_region(void* result, void* callable, region_body body);

template <class F>
void call_in_region(F callable) {
  gleaner_safe_region(nullptr, &callable, [](void* /*result*/, void* target) { (*static_cast<F*>(target))(); });
}

/// Such a result is returned through a hidden first argument, so it can be built right where the caller wants it.
template <class Result, class F>
Result build_in_region(F callable) {
  auto* entry = reinterpret_cast<Result (*)(void*, region_body)>(reinterpret_cast<void (*)()>(gleaner_safe_region));
  asm("" : "+r"(entry));
  return entry(&callable, [](void* result, void* target) { ::new (result) Result((*static_cast<F*>(target))()); });
}

}  // namespace detail

/// Calls `f()`, which blocks, and gives its result. Meanwhile pauses neither signal this thread nor wait for it.
///
/// `f` must not copy or store pointers to the heap, unmap memory, or leave by longjmp. It may throw, and it may
/// allocate: that ends the region early.
template <class F>
std::invoke_result_t<F> safe_region(F&& f) {
  using result_type = std::invoke_result_t<F>;
  const auto call = [&]() -> result_type { return std::invoke(std::forward<F>(f)); };
  if constexpr (std::is_void_v<result_type>) {  // NOLINT(bugprone-branch-clone): discarded branches look alike.
    detail::call_in_region(call);
  } else if constexpr (std::is_reference_v<result_type>) {
    std::remove_reference_t<result_type>* result = nullptr;
    detail::call_in_region([&] {
      result_type reference = call();
      result = std::addressof(reference);
    });
    return static_cast<result_type>(*result);
  } else if constexpr (std::is_move_constructible_v<std::remove_cv_t<result_type>>) {
    std::optional<std::remove_cv_t<result_type>> result;
    detail::call_in_region([&] { result.emplace(call()); });
    return std::move(*result);
  } else {
    return detail::build_in_region<result_type>(call);
  }
}

}  // namespace gleaner
