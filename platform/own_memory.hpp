// The runtime's own memory: one address range that is never a root, so the runtime needs no malloc.
// Calls take a Lock: a program thread makes them inside a NoStop or as the thread that holds the collector lock.
#pragma once

#include <new>
#include <span>
#include <type_traits>
#include <utility>

#include "platform/message.hpp"
#include "platform/sync.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

/// Gives zeroed memory, or null when the range is used up. It is aligned to its size rounded up to a power of two, and
/// at most to a page. Untouched pages cost nothing.
void* try_own_allocate(Bytes size);
/// Does the same but aborts on failure, for memory that the runtime cannot go on without.
void* own_allocate(Bytes size);
/// Gives exactly `size` zeroed bytes that are never freed, or null.
void* try_own_allocate_forever(Bytes size, Bytes alignment);
void own_free(void* memory, Bytes size);
/// Unmaps most of what is not in use, for a lower RLIMIT_AS.
void fit_own_memory_within(Bytes limit);
/// Gives the part of the range that is mapped, and takes no lock.
Range own_range();
/// The fork handlers take this lock. It is the innermost one.
Lock& own_memory_lock();

template <class T, class... Args>
T* own_new(Args&&... args) {
  return new (own_allocate(sizeof(T))) T(std::forward<Args>(args)...);
}

/// A growable array in own memory. It has no destructor, so that globals outlive exit: call reset() to free it.
template <class T>
class OwnVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  constexpr OwnVector() = default;
  OwnVector(const OwnVector&) = delete;
  OwnVector& operator=(const OwnVector&) = delete;

  void push_back(T item) {
    if (size_ == capacity_) [[unlikely]] {
      reserve(size_ + 1);
    }
    items_[size_++] = item;
  }
  T pop_back() { return items_[--size_]; }
  void append(std::span<const T> more) {
    reserve(size_ + more.size());
    std::copy(more.begin(), more.end(), end());
    size_ += more.size();
  }
  /// New items are value-initialised.
  void resize(std::size_t size) {
    reserve(size);
    for (; size_ < size; ++size_) items_[size_] = T{};
    size_ = size;
  }
  void reserve(std::size_t count) {
    if (count > capacity_) [[unlikely]] {
      grow(count);
    }
  }
  /// This serves code that writes into reserved room itself.
  void set_end(T* end) { size_ = static_cast<std::size_t>(end - items_); }
  void clear() { size_ = 0; }
  void reset() {
    own_free(std::exchange(items_, nullptr), std::exchange(capacity_, 0) * kItemBytes);
    size_ = 0;
  }
  void swap(OwnVector& other) {
    std::swap(items_, other.items_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] T* begin() const { return items_; }
  [[nodiscard]] T* end() const { return items_ + size_; }
  [[nodiscard]] T& back() const { return items_[size_ - 1]; }
  T& operator[](std::size_t index) const { return items_[index]; }
  [[nodiscard]] std::span<T> span() const { return {items_, size_}; }

 private:
  [[gnu::noinline]] void grow(std::size_t count) {
    const std::size_t capacity = std::max({count, 2 * capacity_, 256 / kItemBytes});
    T* items = static_cast<T*>(own_allocate(capacity * kItemBytes));
    std::copy(begin(), end(), items);
    own_free(std::exchange(items_, items), std::exchange(capacity_, capacity) * kItemBytes);
  }

  static constexpr Bytes kItemBytes = sizeof(T[1]);
  T* items_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

/// An OwnVector that frees itself, for locals.
template <class T>
struct ScopedVector : OwnVector<T> {
  ScopedVector() = default;
  ScopedVector(const ScopedVector&) = delete;
  ScopedVector& operator=(const ScopedVector&) = delete;
  ~ScopedVector() { this->reset(); }
};

}  // namespace gleaner::platform
