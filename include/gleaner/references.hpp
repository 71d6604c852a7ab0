// References that do not keep their targets.
#pragma once

#include <concepts>
#include <cstddef>
#include <map>
#include <mutex>
#include <utility>

#include "gleaner/allocate.hpp"

namespace gleaner {

/// Gives its target until that is unreachable or freed, and null from then on. Trivially copyable, and valid in any
/// memory. A target outside the heap, such as a global, is given for ever.
template <class T>
class weak {
 public:
  constexpr weak() noexcept = default;
  weak(T* target) noexcept : handle_(detail::gleaner_weak_make(target)) {}

  [[nodiscard]] T* get() const noexcept { return static_cast<T*>(detail::gleaner_weak_get(handle_)); }
  void reset() noexcept { handle_ = {}; }
  explicit operator bool() const noexcept { return get() != nullptr; }

 private:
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
template <std::invocable Action>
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

/// Maps objects, by identity, to values. An entry keeps its value for as long as its key lives, and then goes away.
/// A value that points to its own key does not keep it. Safe to share between threads.
template <class K, class V>
class weak_map {
 public:
  weak_map() noexcept = default;
  weak_map(weak_map&& other) noexcept
      : table_(std::exchange(other.table_, detail::gleaner_table_create())), lasting_(std::move(other.lasting_)) {}
  weak_map& operator=(weak_map&& other) noexcept {
    std::swap(table_, other.table_);
    std::swap(lasting_, other.lasting_);
    return *this;
  }
  ~weak_map() { detail::gleaner_table_destroy(table_); }

  void set(K* key, V* value) {
    if (detail::gleaner_on_heap(key)) {
      detail::gleaner_table_set(table_, key, value);
    } else {
      const std::lock_guard guard(lock_);
      lasting_[key] = value;
    }
    keep_alive(this);
  }
  /// Null if there is no entry.
  [[nodiscard]] V* get(K* key) const {
    if (detail::gleaner_on_heap(key)) return held(static_cast<V*>(detail::gleaner_table_get(table_, key)));
    const std::lock_guard guard(lock_);
    const auto found = lasting_.find(key);
    return found != lasting_.end() ? found->second : nullptr;
  }
  /// Whether there was an entry.
  bool erase(K* key) {
    if (detail::gleaner_on_heap(key)) return held(detail::gleaner_table_erase(table_, key));
    const std::lock_guard guard(lock_);
    return lasting_.erase(key) != 0;
  }
  void clear() {
    detail::gleaner_table_clear(table_);
    const std::lock_guard guard(lock_);
    lasting_.clear();
  }
  [[nodiscard]] std::size_t size() const {
    const std::lock_guard guard(lock_);
    return detail::gleaner_table_size(table_) + lasting_.size();
  }
  [[nodiscard]] bool empty() const { return size() == 0; }

 private:
  /// The table is no heap object, so it does not keep a collected map from being destroyed during a call.
  template <class Result>
  Result held(Result result) const noexcept {
    keep_alive(this);
    return result;
  }

  detail::weak_table* table_ = detail::gleaner_table_create();
  mutable std::mutex lock_;
  /// Entries whose keys are not on the heap, and so never die.
  std::map<K*, V*> lasting_;
};

}  // namespace gleaner
