// An atomic value that orders nothing.
#pragma once

#include <atomic>

namespace gleaner::runtime {

template <class T>
class Relaxed {
 public:
  constexpr Relaxed(T value = {}) : value_(value) {}
  operator T() const { return value_.load(std::memory_order_relaxed); }
  Relaxed& operator=(T value) {
    value_.store(value, std::memory_order_relaxed);
    return *this;
  }
  void operator+=(T delta) { value_.fetch_add(delta, std::memory_order_relaxed); }
  /// Gives the sum.
  T add(T delta) { return value_.fetch_add(delta, std::memory_order_relaxed) + delta; }
  void operator-=(T delta) { value_.fetch_sub(delta, std::memory_order_relaxed); }
  /// Replaces the value by `change(value)`, atomically.
  template <class Change>
  void update(Change change) {
    for (T seen = *this; !value_.compare_exchange_weak(seen, change(seen), std::memory_order_relaxed);) {
    }
  }
  T exchange(T value) { return value_.exchange(value, std::memory_order_relaxed); }

 private:
  std::atomic<T> value_;
};

}  // namespace gleaner::runtime
