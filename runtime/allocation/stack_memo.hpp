// Remembers the sites of recent call stacks, so that leaks=report need not walk the stack at every malloc.
//
// A walk is slow because each step waits for the one before. A memo lists the words of the stack that a walk read. If
// they are all the same again, so is the walk, and they can be compared at once.
#pragma once

#include <array>
#include <cstdint>

#include "platform/units.hpp"

namespace gleaner::runtime {

class StackMemo {
 public:
  static constexpr std::size_t kMostWords = 61;

  /// `stack` is the readable memory from the first frame up. It is empty if that is not known.
  explicit StackMemo(Range stack) : stack_(stack) {}

  /// The site, or zero. Takes no lock.
  std::uint32_t recall();
  /// After recall() has failed: the walk depends on the word at `where`.
  void note(Address where);
  /// The walk gave `site`. Callers share one lock, and are in a NoStop.
  void keep(std::uint32_t site) const;

 private:
  Range stack_;
  /// Where recall() stopped.
  Word key_ = 0;
  /// More than kMostWords if the walk cannot be remembered.
  std::size_t count_ = 0;
  std::array<Word, kMostWords> words_;
};

}  // namespace gleaner::runtime
