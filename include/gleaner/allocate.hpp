// Allocation on the collected heap.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "gleaner/control.hpp"
#include "gleaner/detail/describe.hpp"

namespace gleaner {
namespace detail {

[[noreturn, gnu::cold]] inline void throw_bad_alloc() {
#if __cpp_exceptions
  throw std::bad_alloc();
#else
  std::abort();
#endif
}

inline void* or_throw(void* memory) {
  if (memory == nullptr) throw_bad_alloc();
  return memory;
}

[[gnu::always_inline]] inline std::size_t first_cursor(const type_info& type) noexcept {
  return __atomic_load_n(&type.first_class, __ATOMIC_RELAXED);  // A stale zero only leads to the slow path.
}

/// A zeroed slot of more than `bytes`, or null.
[[gnu::always_inline]] inline void* take_array_slot(type_info& type, std::size_t bytes) noexcept {
  if (__builtin_expect(bytes >= largest_slot, 0)) return gleaner_allocate(&type, bytes, 0);
  const std::size_t size_class = class_above[bytes / 16];
  const std::size_t cursor = first_cursor(type) + size_class;
  void* slot = nullptr;
  if (__builtin_expect(take_slot(cursor, slot_sizes[size_class], slot), 1)) {
    if (slot == nullptr) __builtin_unreachable();
    return slot;
  }
  return gleaner_allocate(&type, bytes, cursor);
}

/// A zeroed slot for `count` elements and `fixed` more bytes.
template <std::size_t Size, std::size_t Alignment>
[[gnu::always_inline]] inline void* allocate_array_slot(type_info& type, std::size_t count, std::size_t fixed) {
  if (count > (std::size_t{1} << 47) / Size) throw_bad_alloc();
  const std::size_t bytes = count * Size + fixed;
  return or_throw(Alignment > smallest_slot ? gleaner_allocate(&type, bytes, 0) : take_array_slot(type, bytes));
}

template <class T, shape Shape>
[[gnu::always_inline]] inline T* allocate_elements(std::size_t count) {
  constexpr bool has_trailer =
      Shape == shape::array && !std::is_trivially_destructible_v<std::conditional_t<Shape == shape::array, T, char>>;
  return static_cast<T*>(allocate_array_slot<sizeof(T[1]), alignof(T)>(described<std::remove_cv_t<T>, Shape>::type,
                                                                       count, has_trailer ? sizeof(trailer) - 1 : 0));
}

/// Slots come zeroed, which is the value of every scalar but a pointer to a member.
template <class T>
[[gnu::always_inline]] inline void value_initialise([[maybe_unused]] T* elements, [[maybe_unused]] std::size_t count) {
  if constexpr (!std::is_scalar_v<T> || std::is_member_pointer_v<T>) {
    std::uninitialized_value_construct_n(elements, count);
  }
}

template <class T, class... Args>
[[gnu::always_inline]] inline T* construct(void* slot, Args&&... args) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wnarrowing"
#pragma GCC diagnostic ignored "-Wmissing-braces"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
  if constexpr (std::is_aggregate_v<T> && !std::is_constructible_v<std::remove_cv_t<T>, Args...>) {
    // For compilers that cannot yet initialise an aggregate from parentheses, which allow narrowing.
    return ::new (slot) T{std::forward<Args>(args)...};
  } else {
    return ::new (slot) T(std::forward<Args>(args)...);
  }
#pragma GCC diagnostic pop
}

}  // namespace detail

/// Constructs a collected T. Its destructor runs at most once, after it is unreachable. Throws std::bad_alloc.
template <class T, class... Args>
[[gnu::always_inline]] inline T* gc_new(Args&&... args) {
  static_assert(!std::is_array_v<T>, "use gc_new_array<T>(n) for arrays");
  using plain = std::remove_cv_t<T>;
  constexpr std::size_t slot_size = detail::describe<plain, detail::shape::single>().slot_size;
  detail::type_info& type = detail::described<plain, detail::shape::single>::type;
  void* slot = nullptr;
  const std::size_t cursor = slot_size <= detail::largest_slot ? detail::first_cursor(type) : 0;
  if (__builtin_expect(slot_size > detail::largest_slot || !detail::take_slot(cursor, slot_size, slot), 0)) {
    slot = detail::or_throw(detail::gleaner_allocate(&type, 0, cursor));
  }
  T* object = detail::construct<T>(slot, std::forward<Args>(args)...);
  if constexpr (!std::is_trivially_destructible_v<T>) {
    if constexpr (slot_size <= detail::largest_slot) {
      static_cast<detail::trailer*>(slot)[slot_size / sizeof(detail::trailer) - 1] = 1;
      keep_alive(slot);  // The destructor reads what the constructor wrote, even if nothing else does.
    } else {
      detail::gleaner_arm(slot, 1);
    }
  }
  return object;
}

/// `count` value-initialised elements. Throws std::bad_alloc.
template <class T>
[[gnu::always_inline]] inline T* gc_new_array(std::size_t count) {
  auto* elements = detail::allocate_elements<std::remove_cv_t<T>, detail::shape::array>(count);
  detail::value_initialise(elements, count);
  if constexpr (!std::is_trivially_destructible_v<T>) detail::gleaner_arm(elements, count);
  return elements;
}

/// Destroys and frees a collected object or array now. `object` may point to a base of it, or be null.
inline void gc_delete(const volatile void* object) noexcept { detail::gleaner_delete(object); }

/// A base class that makes plain `new` allocate a collected object. `delete` stays allowed.
struct collected {
  collected() noexcept { detail::gleaner_adopt(this); }
  collected(const collected& /*other*/) noexcept : collected() {}
  collected& operator=(const collected& /*other*/) noexcept = default;
  virtual ~collected() = default;

  static void* operator new(std::size_t bytes) { return detail::or_throw(allocate<false>(bytes, {})); }
  static void* operator new[](std::size_t bytes) { return detail::or_throw(allocate<true>(bytes, {})); }
  static void* operator new(std::size_t bytes, std::align_val_t alignment) {
    return detail::or_throw(allocate<false>(bytes, alignment));
  }
  static void* operator new[](std::size_t bytes, std::align_val_t alignment) {
    return detail::or_throw(allocate<true>(bytes, alignment));
  }
  static void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
    return allocate<false>(bytes, {});
  }
  static void* operator new[](std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
    return allocate<true>(bytes, {});
  }
  static void* operator new(std::size_t bytes, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
    return allocate<false>(bytes, alignment);
  }
  static void* operator new[](std::size_t bytes, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
    return allocate<true>(bytes, alignment);
  }
  static void* operator new(std::size_t /*bytes*/, void* place) noexcept { return place; }
  static void* operator new[](std::size_t /*bytes*/, void* place) noexcept { return place; }

  // Every form above has its twin here, or a constructor that throws would leave its object to be destroyed again.
  static void operator delete(void* memory) noexcept { gleaner_free(memory); }
  static void operator delete[](void* memory) noexcept { gleaner_free(memory); }
  static void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { gleaner_free(memory); }
  static void operator delete[](void* memory, std::align_val_t /*alignment*/) noexcept { gleaner_free(memory); }
  static void operator delete(void* memory, const std::nothrow_t& /*tag*/) noexcept { gleaner_free(memory); }
  static void operator delete[](void* memory, const std::nothrow_t& /*tag*/) noexcept { gleaner_free(memory); }
  static void operator delete(void* memory, std::align_val_t /*alignment*/, const std::nothrow_t& /*tag*/) noexcept {
    gleaner_free(memory);
  }
  static void operator delete[](void* memory, std::align_val_t /*alignment*/, const std::nothrow_t& /*tag*/) noexcept {
    gleaner_free(memory);
  }
  static void operator delete(void* /*memory*/, void* /*place*/) noexcept {}
  static void operator delete[](void* /*memory*/, void* /*place*/) noexcept {}

 private:
  struct tombstone {};
  explicit collected(tombstone /*tag*/) noexcept {}
  /// A dead owner may `delete` an object that the collector has destroyed already. That then runs no destructor.
  friend void leave_tombstone(collected* destroyed) noexcept { keep_alive(::new (destroyed) collected(tombstone{})); }

  // The trailer holds the offset of the `collected` base plus one, which gleaner_adopt() writes. For an array, the word
  // before it holds the size asked for, and the Itanium ABI keeps the length just before the first element.
  template <bool Array>
  static void destroy(void* slot, detail::trailer armed) noexcept {
    auto* start = static_cast<char*>(slot);
    char* base = start + armed - 1;
    if constexpr (Array) {
      auto* first = static_cast<char*>(dynamic_cast<void*>(reinterpret_cast<collected*>(base)));
      const std::size_t count = reinterpret_cast<std::size_t*>(first)[-1];
      const std::size_t stride = (asked_size(slot) - static_cast<std::size_t>(first - start)) / count;
      for (std::size_t index = count; index-- > 0;) reinterpret_cast<collected*>(base + index * stride)->~collected();
    } else {
      reinterpret_cast<collected*>(base)->~collected();
      leave_tombstone(reinterpret_cast<collected*>(base));
    }
  }
  static std::size_t& asked_size(void* slot) noexcept {
    return static_cast<std::size_t*>(detail::gleaner_slot_end(slot))[-2];
  }

  template <bool Array>
  struct [[gnu::visibility("hidden")]] described {
    static inline detail::type_info type{0,
                                         detail::scanned | detail::array | detail::self_arming,
                                         1,
                                         1,
                                         0,
                                         &destroy<Array>,
                                         &detail::signature_of<collected>,
                                         nullptr};
  };

  template <bool Array>
  static void* allocate(std::size_t bytes, std::align_val_t alignment) noexcept {
    if (bytes > std::size_t{1} << 47) return nullptr;
    const std::size_t padded = bytes + (Array ? 2 : 1) * sizeof(detail::trailer) - 1;
    void* slot =
        alignment == std::align_val_t{}
            ? detail::take_array_slot(described<Array>::type, padded)
            : detail::gleaner_allocate_aligned(&described<Array>::type, padded, static_cast<std::size_t>(alignment));
    if (Array && slot != nullptr) asked_size(slot) = bytes;
    return slot;
  }
};

/// A standard allocator whose memory is collected: a container that is never destroyed leaks nothing.
template <class T>
struct allocator {
  using value_type = T;
  using is_always_equal = std::true_type;

  constexpr allocator() noexcept = default;
  template <class U>
  constexpr allocator(const allocator<U>& /*other*/) noexcept {}

  [[nodiscard]] T* allocate(std::size_t count) { return detail::allocate_elements<T, detail::shape::storage>(count); }
  /// Small blocks are left to the collector, which is faster than freeing them.
  void deallocate(T* elements, std::size_t count) noexcept {
    if (count >= detail::largest_slot / sizeof(T[1])) gleaner_free(elements);
  }

  template <class U>
  constexpr bool operator==(const allocator<U>& /*other*/) const noexcept {
    return true;
  }
  template <class U>
  constexpr bool operator!=(const allocator<U>& /*other*/) const noexcept {
    return false;
  }
};

}  // namespace gleaner
