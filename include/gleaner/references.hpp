// References that do not keep their targets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <utility>

#include "gleaner/allocate.hpp"

namespace gleaner {
namespace detail {

/// Whether a `Base` lies at the same place in every `Derived`, as all but a virtual base do.
template <class Base, class Derived, class = void>
inline constexpr bool is_at_fixed_offset = false;
template <class Base, class Derived>
inline constexpr bool is_at_fixed_offset<
    Base, Derived, std::void_t<decltype(static_cast<const volatile Derived*>(std::declval<Base*>()))>> = true;

}  // namespace detail

/// Gives its target until that is unreachable or freed, and null from then on. Trivially copyable, and valid in any
/// memory. A target outside the heap, such as a global, is given for ever.
template <class T>
class weak {
 public:
  constexpr weak() noexcept = default;
  weak(T* target) noexcept : handle_(gleaner_weak_make(target)) {}

  /// Converts to a base, to const or to void. A cleared reference to a virtual base cannot be made, and is empty.
  template <class U, class = std::enable_if_t<std::is_convertible_v<U*, T*>>>
  weak(const weak<U>& other) noexcept {
    if constexpr (detail::is_at_fixed_offset<T, U>) {
      // Such a conversion only adds a constant, so any aligned address shows what that is.
      constexpr std::uintptr_t some_address = std::uintptr_t{1} << 40;
      T* converted = reinterpret_cast<U*>(some_address);
      handle_ = other.handle_;
      if (other != weak<U>()) handle_.offset += reinterpret_cast<std::uintptr_t>(converted) - some_address;
    } else {
      handle_ = gleaner_weak_make(static_cast<T*>(other.get()));
    }
  }

  [[nodiscard]] T* get() const noexcept { return static_cast<T*>(gleaner_weak_get(handle_)); }
  void reset() noexcept { handle_ = {}; }
  explicit operator bool() const noexcept { return get() != nullptr; }

  /// Whether both were made from the same target. Like the hash and the order, it does not change when they clear.
  template <class U>
  bool operator==(const weak<U>& other) const noexcept {
    using common = weak<std::remove_pointer_t<std::common_type_t<T*, U*>>>;
    return gleaner_weak_equal(common(*this).handle_, common(other).handle_);
  }
  template <class U>
  bool operator!=(const weak<U>& other) const noexcept {
    return !(*this == other);
  }
  bool operator<(const weak& other) const noexcept {
    return std::pair(handle_.entry, handle_.offset) < std::pair(other.handle_.entry, other.handle_.offset);
  }
  [[nodiscard]] std::size_t hash() const noexcept { return gleaner_weak_hash(handle_); }

 private:
  template <class>
  friend class weak;

  detail::weak_handle handle_{};
};

namespace detail {
/// The collector does not trace through these when memory is short.
struct soft_target {
  const volatile void* target;
  using gc_fields = fields<&soft_target::target>;
};
}  // namespace detail

/// Keeps its target until memory is short. Every soft reference that can be cleared is, before std::bad_alloc.
template <class T>
class soft {
 public:
  constexpr soft() noexcept = default;
  soft(T* target) : cell_(target != nullptr ? gc_new<detail::soft_target>(target) : nullptr), weak_(target) {}

  [[nodiscard]] T* get() const noexcept {
    T* target = weak_.get();
    keep_alive(cell_);
    return target;
  }
  void reset() noexcept { *this = {}; }
  explicit operator bool() const noexcept { return get() != nullptr; }

 private:
  detail::soft_target* cell_ = nullptr;
  weak<T> weak_;
};

/// Calls `action()` once, where destructors run, after `*target` is gone. An action that holds `target` keeps it.
template <class Action, class = std::enable_if_t<std::is_invocable_v<Action>>>
void when_reclaimed(const volatile void* target, Action action) {
  struct closure : detail::action {
    Action body;
  };
  if (!detail::gleaner_on_heap(target)) return;
  const auto run = [](detail::action* self) noexcept {
    auto* whole = static_cast<closure*>(self);
    whole->body();
    whole->~closure();
  };
  void* memory = detail::or_throw(detail::gleaner_allocate_uncollectable(sizeof(closure), alignof(closure)));
  detail::gleaner_when_reclaimed(target, ::new (memory) closure{{run}, std::move(action)});
}

}  // namespace gleaner

template <class T>
struct std::hash<gleaner::weak<T>> {
  std::size_t operator()(const gleaner::weak<T>& reference) const noexcept { return reference.hash(); }
};
