// One allocation interface over each memory manager, so that a workload is written once.
// Build with -DHEAP_GLEANER, -DHEAP_BOEHM, -DHEAP_MANUAL (new and delete) or -DHEAP_SHARED (shared_ptr).
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#if defined(HEAP_GLEANER)
#include <gleaner/gc.hpp>
#elif defined(HEAP_BOEHM)
#define GC_THREADS
#include <gc/gc.h>
#endif

namespace bench {

#if defined(HEAP_SHARED)
template <class T>
using Ref = std::shared_ptr<T>;
template <class T>
using Array = std::shared_ptr<T[]>;
/// A reference as a parameter, which should not touch the count.
template <class T>
using Borrowed = const Ref<T>&;
#else
template <class T>
using Ref = T*;
template <class T>
using Array = T*;
template <class T>
using Borrowed = T*;
#endif

#if defined(HEAP_GLEANER)
inline constexpr bool kCollected = true;
inline void start_heap() {}
template <class T, class... Args>
Ref<T> make(Args&&... args) {
  return gleaner::gc_new<T>(std::forward<Args>(args)...);
}
template <class T>
Array<T> make_array(std::size_t count) {
  return gleaner::gc_new_array<T>(count);
}

#elif defined(HEAP_BOEHM)
inline constexpr bool kCollected = true;
inline void start_heap() {
  GC_INIT();
  GC_start_mark_threads();
}
template <class T, class... Args>
Ref<T> make(Args&&... args) {
  return new (GC_MALLOC(sizeof(T))) T{std::forward<Args>(args)...};
}
template <class T>
Array<T> make_array(std::size_t count) {
  if constexpr (std::is_arithmetic_v<T>) {
    return new (GC_MALLOC_ATOMIC(count * sizeof(T))) T[count]();
  } else {
    return static_cast<T*>(GC_MALLOC(count * sizeof(T)));
  }
}

#elif defined(HEAP_MANUAL)
inline constexpr bool kCollected = false;
inline void start_heap() {}
template <class T, class... Args>
Ref<T> make(Args&&... args) {
  return new T{std::forward<Args>(args)...};
}
template <class T>
Array<T> make_array(std::size_t count) {
  return new T[count]();
}

#elif defined(HEAP_SHARED)
inline constexpr bool kCollected = false;
inline void start_heap() {}
template <class T, class... Args>
Ref<T> make(Args&&... args) {
  return std::make_shared<T>(T{std::forward<Args>(args)...});
}
template <class T>
Array<T> make_array(std::size_t count) {
  return std::make_shared<T[]>(count);
}
#endif

#if defined(HEAP_MANUAL)
inline constexpr bool kManual = true;
#else
inline constexpr bool kManual = false;
#endif

// Only new and delete need these.
template <class Pointer>
void drop(const Pointer& object) {
  if constexpr (kManual) delete object;
}
template <class Pointer>
void drop_array(const Pointer& array) {
  if constexpr (kManual) delete[] array;
}

}  // namespace bench
