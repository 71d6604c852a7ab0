// Builds the runtime's description of a type at compile time.
#pragma once

#include <memory>
#include <type_traits>

#include "gleaner/detail/abi.hpp"
#include "gleaner/traits.hpp"

namespace gleaner {
struct collected;
}  // namespace gleaner

namespace gleaner::detail {

/// How many object pointers a declared member is. Zero for anything else.
template <class M>
inline constexpr std::size_t pointers_in =
    std::is_pointer_v<M> && !std::is_function_v<std::remove_pointer_t<M>> ? 1 : 0;
template <class M, std::size_t N>
inline constexpr std::size_t pointers_in<M[N]> = (N * pointers_in<std::remove_cv_t<M>>);
template <class M, std::size_t N>
inline constexpr std::size_t pointers_in<std::array<M, N>> = (N * pointers_in<std::remove_cv_t<M>>);

template <class T, class Member>
field_run locate(Member /*wrong*/) noexcept {
  static_assert(std::is_void_v<Member>, "gc_fields: each entry must be a pointer to a data member, such as &T::next");
  return {};
}

template <class T, class M, class Owner>
field_run locate(M Owner::*member) noexcept {
  constexpr std::size_t count = pointers_in<std::remove_cv_t<M>>;
  constexpr bool belongs = std::is_convertible_v<M Owner::*, M T::*>;
  static_assert(count != 0, "gc_fields: a declared member must be a raw pointer to an object, or an array of them");
  static_assert(belongs, "gc_fields: a declared member must belong to this type or to a public, non-virtual base");
  if constexpr (count != 0 && belongs) {
    // The Itanium ABI represents a pointer to a data member by its offset.
    return {__builtin_bit_cast(std::size_t, static_cast<M T::*>(member)), count};
  } else {
    return {};
  }
}

template <class T, class Declaration>
struct declared {
  static_assert(std::is_void_v<T>, "gc_fields must be an alias of gleaner::fields<&T::member, ...>");
  static std::size_t list(field_run* /*runs*/) noexcept { return 0; }
};

template <class T, auto... Members>
struct declared<T, fields<Members...>> {
  static_assert(!std::is_union_v<T>, "gc_fields: a union's members cannot be declared, since they may hold other data");
  static_assert(!pointer_free<T>::value || sizeof...(Members) == 0, "gc_fields: a pointer_free type has no pointers");
  static std::size_t list(field_run* runs) noexcept {
    if (runs != nullptr) ((*runs++ = locate<T>(Members)), ...);
    return sizeof...(Members);
  }
};

template <class T, class = void>
inline constexpr bool declares_fields = false;
template <class T>
inline constexpr bool declares_fields<T, std::void_t<typename T::gc_fields>> = true;

template <class T>
inline constexpr bool points_to_declaring =
    std::is_pointer_v<T>&& declares_fields<std::remove_cv_t<std::remove_pointer_t<T>>>;

inline std::size_t list_one_pointer(field_run* runs) noexcept {
  if (runs != nullptr) *runs = {0, 1};
  return 1;
}

template <class T>
void destroy_one(T& object) noexcept {
  if constexpr (std::is_array_v<T>) {
    for (std::size_t index = std::extent_v<T>; index-- > 0;) destroy_one(object[index]);
  } else if constexpr (std::is_convertible_v<T*, collected*>) {
    std::conditional_t<true, collected, T>* base = std::addressof(object);  // Dependent, so the call is looked up late.
    object.T::~T();
    leave_tombstone(base);
  } else {
    object.T::~T();
  }
}

template <class T>
void destroy_elements(void* slot, trailer count) noexcept {
  while (count-- > 0) destroy_one(static_cast<T*>(slot)[count]);
}

template <class T>
const char* signature_of() noexcept {
  return static_cast<const char*>(__PRETTY_FUNCTION__);
}

/// `storage` is an array whose elements someone else constructs and destroys.
enum class shape { single, array, storage };

struct soft_target;

template <class T, shape Shape>
constexpr type_info describe() {
  type_info type{0, 0, sizeof(T[1]), alignof(T), 0, nullptr, &signature_of<T>, nullptr};
  if (!pointer_free<T>::value && (Shape != shape::single || type.size >= sizeof(void*))) {
    // Packed records and byte buffers.
    type.flags |=
        alignof(T) == 1 || (alignof(T) < alignof(void*) && type.size >= sizeof(void*)) ? scanned | unaligned : scanned;
  }
  if constexpr (Shape != shape::storage) {
    if constexpr (!std::is_trivially_destructible_v<T>) {
      type.destroy = &destroy_elements<T>;
      if (skip_destructor<std::remove_cv_t<std::remove_all_extents_t<T>>>::value) type.flags |= skips_destructor;
    }
    if constexpr (declares_fields<T>) {
      type.list_fields = &declared<T, typename T::gc_fields>::list;
    } else if constexpr (Shape == shape::array && points_to_declaring<T>) {
      type.list_fields = &list_one_pointer;
    }
    const bool plain_data = Shape == shape::array && (std::is_arithmetic_v<T> || std::is_enum_v<T>);
    if (declares_fields<T> || (Shape == shape::array && points_to_declaring<T>) ||
        (plain_data && pointer_free<T>::value)) {
      type.flags |= movable;
    }
  }
  if (Shape == shape::storage) type.flags |= is_storage;
  if (std::is_same_v<T, soft_target>) type.flags |= soft_cell;
  if constexpr (Shape == shape::single) {
    constexpr std::size_t unit = alignof(T) > sizeof(trailer) ? alignof(T) : sizeof(trailer);
    std::size_t needed = type.size;
    if (!std::is_trivially_destructible_v<T>) {
      needed += sizeof(trailer);
    } else if (type.size > largest_without_spare || (type.flags & movable) != 0) {
      ++needed;  // An end pointer must stay inside.
    }
    type.slot_size = needed < smallest_slot ? smallest_slot : (needed + unit - 1) / unit * unit;
  } else {
    type.flags |= array;
  }
  return type;
}

/// Hidden, since a shared symbol would keep the library that defines it from being unloaded. The initialiser is a
/// constant expression, so the description is ready before any constructor runs.
template <class T, shape Shape>
struct [[gnu::visibility("hidden")]] described {
  static inline type_info type = describe<T, Shape>();
};

}  // namespace gleaner::detail
