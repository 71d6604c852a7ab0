// A hash table in own memory whose entries lie densely, so that a pause walks them at the speed of an array.
#pragma once

#include <bit>
#include <cstdint>

#include "platform/own_memory.hpp"

namespace gleaner::runtime {

/// An Entry has an `Address key`, and a `std::uint32_t next` for the table's use. Any change may move entries.
template <class Entry>
class AddressTable {
 public:
  [[nodiscard]] std::span<Entry> entries() const { return entries_.span(); }

  [[nodiscard]] Entry* find(Address key) const {
    if (entries_.empty()) return nullptr;
    const std::uint32_t number = reference_to(key);
    return number != 0 ? &entries_[number - 1] : nullptr;
  }

  /// No entry has its key.
  void insert(const Entry& entry) {
    entries_.push_back(entry);
    entries_.size() > buckets_.size() ? reindex() : chain(entries_.size() - 1);
  }

  bool erase(Address key) {
    Entry* entry = find(key);
    if (entry == nullptr) return false;
    const std::uint32_t number = std::exchange(reference_to(key), entry->next);
    if (entry != &entries_.back()) {
      reference_to(entries_.back().key) = number;
      *entry = entries_.back();
    }
    entries_.pop_back();
    return true;
  }

  /// Asks once about each entry, in order.
  template <class Predicate>
  void erase_if(Predicate goes) {
    Entry* kept = entries_.begin();
    for (Entry& entry : entries_) {
      if (!goes(entry)) *kept++ = entry;
    }
    if (kept == entries_.end()) return;
    entries_.set_end(kept);
    reindex();
  }

 private:
  /// Neighbouring keys get neighbouring buckets, since they tend to be used together.
  [[nodiscard]] std::uint32_t& bucket(Address key) const {
    const Word word = key.value() / sizeof(Word);
    const Word window = word >> std::countr_zero(buckets_.size());
    return buckets_[(word + (window * 0x9e3779b97f4a7c15 >> 32)) & (buckets_.size() - 1)];
  }

  /// Where the key's entry is named, or else the end of its chain. Entries are numbered from one.
  [[nodiscard]] std::uint32_t& reference_to(Address key) const {
    std::uint32_t* number = &bucket(key);
    while (*number != 0 && entries_[*number - 1].key != key) number = &entries_[*number - 1].next;
    return *number;
  }

  void chain(std::size_t index) {
    entries_[index].next = std::exchange(bucket(entries_[index].key), static_cast<std::uint32_t>(index + 1));
  }

  void reindex() {
    buckets_.clear();
    buckets_.resize(std::bit_ceil(entries_.size() + 64));
    for (std::size_t index = 0; index < entries_.size(); ++index) chain(index);
  }

  platform::OwnVector<Entry> entries_;
  platform::OwnVector<std::uint32_t> buckets_;
};

}  // namespace gleaner::runtime
