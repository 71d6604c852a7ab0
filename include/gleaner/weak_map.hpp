// A map that does not keep its keys.
#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <mutex>
#include <type_traits>
#include <utility>

#include "gleaner/allocate.hpp"

namespace gleaner {

template <>
struct pointer_free<detail::weak_handle> : std::true_type {};

/// Maps objects, by identity, to values. An entry keeps its value for as long as its key lives, and then goes away.
/// A value that points to its own key does not keep it. Safe to share between threads.
template <class K, class V>
class weak_map {
 public:
  using value_type = std::pair<K*, V*>;

  /// Visits the keys that the map had at begin(), in no particular order, and skips those that have gone since. It
  /// keeps only the present entry alive, and stays valid whatever is set or erased meanwhile.
  class iterator {
   public:
    using iterator_category = std::input_iterator_tag;
    using value_type = weak_map::value_type;
    using difference_type = std::ptrdiff_t;
    using pointer = const value_type*;
    using reference = const value_type&;

    iterator() noexcept = default;

    reference operator*() const noexcept { return entry_; }
    pointer operator->() const noexcept { return &entry_; }
    iterator& operator++() {
      --left_;
      skip_missing();
      return *this;
    }
    iterator operator++(int) {
      iterator before = *this;
      ++*this;
      return before;
    }
    bool operator==(const iterator& other) const noexcept { return left_ == other.left_; }
    bool operator!=(const iterator& other) const noexcept { return left_ != other.left_; }

   private:
    friend weak_map;
    iterator(const weak_map& map, const detail::weak_handle* keys, std::size_t count)
        : map_(&map), keys_(keys), left_(count) {
      skip_missing();
    }

    void skip_missing() {
      for (; left_ != 0; --left_) {
        const detail::weak_handle key = keys_[left_ - 1];
        entry_.first = static_cast<K*>(gleaner_weak_get(key));
        const bool has_died = entry_.first == nullptr && key.entry != 0;
        if (!has_died && map_->find(entry_.first, entry_.second)) return;
      }
      entry_ = {};
    }

    const weak_map* map_ = nullptr;
    const detail::weak_handle* keys_ = nullptr;
    /// The present key is the last of this many.
    std::size_t left_ = 0;
    value_type entry_{};
  };
  using const_iterator = iterator;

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
    V* value = nullptr;
    find(key, value);
    return value;
  }
  [[nodiscard]] bool contains(K* key) const {
    V* value = nullptr;
    return find(key, value);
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

  /// Copies the keys, as weak references. Throws std::bad_alloc.
  [[nodiscard]] iterator begin() const {
    // Other threads may add keys between the count and the copy.
    for (std::size_t room = size();; room = 2 * size() + 1) {
      auto* keys = gc_new_array<detail::weak_handle>(room);
      if (const std::size_t count = copy_keys(keys, room); count <= room) return iterator(*this, keys, count);
    }
  }
  [[nodiscard]] iterator end() const noexcept { return {}; }

 private:
  bool find(K* key, V*& value) const {
    if (detail::gleaner_on_heap(key)) {
      void* found = nullptr;
      const bool has_entry = held(detail::gleaner_table_find(table_, key, &found));
      value = static_cast<V*>(found);
      return has_entry;
    }
    const std::lock_guard guard(lock_);
    const auto found = lasting_.find(key);
    if (found != lasting_.end()) value = found->second;
    return found != lasting_.end();
  }

  /// Gives the number of keys, and writes as many as there is room for.
  std::size_t copy_keys(detail::weak_handle* keys, std::size_t room) const {
    std::size_t count = detail::gleaner_table_keys(table_, keys, room);
    const std::lock_guard guard(lock_);
    for (const auto& entry : lasting_) {
      if (count++ < room) keys[count - 1] = gleaner_weak_make(entry.first);
    }
    return count;
  }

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
