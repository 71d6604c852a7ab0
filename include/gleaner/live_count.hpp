// Counting the objects of a type.
#pragma once

#include <stdexcept>
#include <type_traits>
#include <typeinfo>

#include "gleaner/detail/describe.hpp"
#include "gleaner/detail/fail.hpp"

namespace gleaner {
namespace detail {

/// Selects the objects of one type, or its arrays.
struct type_filter {
  /// As in type_info.
  const char* signature;
  std::size_t size;
  /// The mangled name, by which the objects of a `collected` class are known. Null without RTTI.
  const char* mangled;
  bool arrays;
};

template <class T>
type_filter filter_for() noexcept {
  using element = std::remove_cv_t<std::remove_extent_t<T>>;
#if __cpp_rtti
  const char* mangled = typeid(element).name();
#else
  const char* mangled = nullptr;
#endif
  return {signature_of<element>(), sizeof(element), mangled, std::is_array_v<T>};
}

/// The objects that were live at some moment.
struct baseline;

// These give null, or why the heap could not be looked at. With no filters, they select every collected object.
extern "C" {
GLEANER_API const char* gleaner_count_live(const type_filter* filter, std::size_t* count) noexcept;
GLEANER_API const char* gleaner_baseline_take(const type_filter* filters, std::size_t filter_count,
                                              baseline** result) noexcept;
/// Counts the live objects that the baseline lacks, and writes what holds them to `report`.
GLEANER_API const char* gleaner_baseline_compare(const baseline* before, std::size_t* count, char* report,
                                                 std::size_t report_size) noexcept;
GLEANER_API void gleaner_baseline_free(baseline* before) noexcept;
}

}  // namespace detail

/// How many collected objects of exactly this type are reachable now. `live_count<T[]>()` counts the arrays of T. It
/// traces the whole heap in one pause, and collects nothing. Throws std::runtime_error if the world cannot be stopped.
template <class T>
std::size_t live_count() {
  const detail::type_filter filter = detail::filter_for<T>();
  std::size_t count = 0;
  if (const char* failure = detail::gleaner_count_live(&filter, &count)) detail::fail<std::runtime_error>(failure);
  return count;
}

}  // namespace gleaner
