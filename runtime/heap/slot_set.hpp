// Sets of slots, as bitmaps.
#pragma once

#include <array>
#include <span>

#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime {

/// A bit for each of the 64 slots from the one at `first` on.
struct SlotSet {
  Address first;
  std::uint64_t bits;
};

/// Gathers the sets of one block, so that they can be handed over under one lock.
class SlotSets {
 public:
  void add(const Slots& slots, unsigned first, std::uint64_t bits) {
    if (bits != 0) sets_[count_++] = {slots[first].address, bits};
  }
  [[nodiscard]] std::span<const SlotSet> span() const { return {sets_.data(), count_}; }

 private:
  std::array<SlotSet, kMostSlots / 64> sets_;
  std::size_t count_ = 0;
};

}  // namespace gleaner::runtime
