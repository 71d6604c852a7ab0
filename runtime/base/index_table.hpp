// A hash table over the items of an array that only grows.
#pragma once

#include <cstdint>
#include <optional>

#include "platform/own_memory.hpp"

namespace gleaner::runtime {

constexpr Word mix(Word hash, Word word) {
  constexpr Word kGoldenRatio = 0x9e3779b97f4a7c15;
  hash = (hash ^ word) * kGoldenRatio;
  return hash ^ hash >> 32;
}

class IndexTable {
 public:
  /// The index of the item for which `matches` holds. If there is none, gives `fresh`, and the caller adds the item.
  template <class Matches>
  std::uint32_t find_or_add(Word hash, std::uint32_t fresh, Matches matches) {
    if (2 * count_ >= entries_.size()) grow();
    const auto low = static_cast<std::uint32_t>(hash);
    Entry& entry = probe(low, [&](Entry known) { return known.hash == low && matches(known.index_plus_one - 1); });
    if (entry.index_plus_one == 0) {
      entry = {low, fresh + 1};
      ++count_;
    }
    return entry.index_plus_one - 1;
  }
  template <class Matches>
  std::optional<std::uint32_t> find(Word hash, Matches matches) {
    if (count_ == 0) return {};
    const auto low = static_cast<std::uint32_t>(hash);
    const Entry entry = probe(low, [&](Entry known) { return known.hash == low && matches(known.index_plus_one - 1); });
    return entry.index_plus_one != 0 ? std::optional(entry.index_plus_one - 1) : std::nullopt;
  }
  void reset() {
    entries_.reset();
    count_ = 0;
  }

 private:
  struct Entry {
    std::uint32_t hash;
    std::uint32_t index_plus_one;
  };

  template <class Stop>
  Entry& probe(std::size_t at, Stop stop) {
    for (;; ++at) {
      Entry& entry = entries_[at & (entries_.size() - 1)];
      if (entry.index_plus_one == 0 || stop(entry)) return entry;
    }
  }
  void grow() {
    platform::ScopedVector<Entry> old;
    old.swap(entries_);
    entries_.resize(std::max<std::size_t>(2 * old.size(), 256));
    for (const Entry entry : old) {
      if (entry.index_plus_one != 0) probe(entry.hash, [](Entry) { return false; }) = entry;
    }
  }

  platform::OwnVector<Entry> entries_;
  std::size_t count_ = 0;
};

}  // namespace gleaner::runtime
