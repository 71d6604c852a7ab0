// An object and an array after it, in one allocation.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include "gleaner/allocate.hpp"

namespace gleaner {
namespace detail {

template <class T, class Element>
inline constexpr std::size_t trailing_offset = (sizeof(T) + alignof(Element) - 1) / alignof(Element) * alignof(Element);

}  // namespace detail

/// The first of the elements that follow `object`. T is the type that was passed to gc_new_trailing().
template <class Element, class T>
auto* trailing(T* object) noexcept {
  using byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  using result = std::conditional_t<std::is_const_v<T>, const Element, Element>;
  // The compiler must not take the object's size for that of its storage.
  asm("" : "+r"(object));
  return reinterpret_cast<result*>(reinterpret_cast<byte*>(object) + detail::trailing_offset<T, Element>);
}

namespace detail {

/// The trailer holds the number of elements plus one.
template <class T, class Element>
void destroy_with_trailing(void* slot, trailer armed) noexcept {
  destroy_one(*static_cast<T*>(slot));
  if constexpr (!std::is_trivially_destructible_v<Element>) {
    destroy_elements<Element>(trailing<Element>(static_cast<T*>(slot)), armed - 1);
  }
}

template <class T, class Element>
constexpr type_info describe_with_trailing() {
  constexpr type_info head = describe<T, shape::single>(), tail = describe<Element, shape::array>();
  type_info type{0,       array | has_trailing, sizeof(T), std::max(alignof(T), alignof(Element)), 0,
                 nullptr, head.signature,       nullptr};
  type.flags |= (head.flags | tail.flags) & (scanned | unaligned);
  if constexpr (!std::is_trivially_destructible_v<T> || !std::is_trivially_destructible_v<Element>) {
    type.destroy = &destroy_with_trailing<T, Element>;
    const bool skips_head = std::is_trivially_destructible_v<T> || (head.flags & skips_destructor) != 0;
    const bool skips_tail = std::is_trivially_destructible_v<Element> || (tail.flags & skips_destructor) != 0;
    if (skips_head && skips_tail) type.flags |= skips_destructor;
  }
  return type;
}

template <class T, class Element>
struct [[gnu::visibility("hidden")]] described_with_trailing {
  static inline type_info type = describe_with_trailing<T, Element>();
};

/// Destroys the elements if the object's constructor throws.
template <class Element>
struct elements_guard {
  Element* first;
  std::size_t count;

  ~elements_guard() { std::destroy_n(first, count); }
};

}  // namespace detail

/// Constructs a collected T that is followed by `count` value-initialised elements, which its constructor and its
/// destructor may use. The object never moves. Throws std::bad_alloc.
template <class T, class Element, class... Args>
[[gnu::always_inline]] inline T* gc_new_trailing(std::size_t count, Args&&... args) {
  using head = std::remove_cv_t<T>;
  using tail = std::remove_cv_t<Element>;
  constexpr bool has_trailer = !std::is_trivially_destructible_v<head> || !std::is_trivially_destructible_v<tail>;
  constexpr std::size_t fixed = detail::trailing_offset<head, tail> + (has_trailer ? sizeof(detail::trailer) - 1 : 0);
  void* slot = detail::allocate_array_slot<sizeof(tail[1]), std::max(alignof(head), alignof(tail))>(
      detail::described_with_trailing<head, tail>::type, count, fixed);
  tail* elements = trailing<tail>(static_cast<head*>(slot));
  detail::value_initialise(elements, count);
  detail::elements_guard<tail> guard{elements, count};
  T* object = detail::construct<T>(slot, std::forward<Args>(args)...);
  guard.count = 0;
  if constexpr (has_trailer) detail::gleaner_arm(slot, count + 1);
  return object;
}

}  // namespace gleaner
