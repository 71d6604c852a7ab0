// One bit for each block of a chunk.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace gleaner::runtime {

class BlockBitmap {
 public:
  static constexpr unsigned kBits = 2048;

  /// The first index from `from` on whose bit is `value`, or kBits.
  [[nodiscard]] unsigned next(unsigned from, bool value) const {
    for (unsigned word = from / 64; word < words_.size(); ++word) {
      std::uint64_t bits = value ? words_[word] : ~words_[word];
      if (word == from / 64) bits &= ~std::uint64_t{0} << from % 64;
      if (bits != 0) return word * 64 + static_cast<unsigned>(std::countr_zero(bits));
    }
    return kBits;
  }

  /// The start of the first `length` set bits in a row, or kBits.
  [[nodiscard]] unsigned find_run(unsigned length) const {
    unsigned start = next(0, true);
    while (length > 1 && start < kBits) {
      const unsigned end = next(start, false);
      if (end - start >= length) break;
      start = next(end, true);
    }
    return start;
  }

  /// Sets bits from `begin` up to `end` to `value`, and says how many changed.
  unsigned fill(unsigned begin, unsigned end, bool value) {
    unsigned changed = 0;
    while (begin < end) {
      const unsigned length = std::min(end - begin, 64 - begin % 64);
      const std::uint64_t mask = ~std::uint64_t{0} >> (64 - length) << begin % 64;
      std::uint64_t& word = words_[begin / 64];
      const std::uint64_t differing = (value ? ~word : word) & mask;
      changed += differing == mask ? length : static_cast<unsigned>(std::popcount(differing));
      word ^= differing;
      begin += length;
    }
    return changed;
  }

  /// Calls `visit(begin, end)` for each run of set bits.
  template <class Visit>
  void for_each_run(Visit visit) const {
    for (unsigned start = next(0, true); start < kBits;) {
      const unsigned end = next(start, false);
      visit(start, end);
      start = next(end, true);
    }
  }

 private:
  std::array<std::uint64_t, kBits / 64> words_{};
};

}  // namespace gleaner::runtime
