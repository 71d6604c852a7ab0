// Picks out the words that point into a range, eight at a time. Only for processors with AVX2.
#pragma once

#include <immintrin.h>

#include <array>

#include "platform/units.hpp"

namespace gleaner::platform {

class WordFilter {
 public:
  /// Eight words.
  struct Line {
    __m256i low, high;
  };

  [[gnu::target("avx2")]] WordFilter(Word mask, Range range)
      : mask_(_mm256_set1_epi64x(static_cast<long long>(mask))),
        base_(_mm256_set1_epi64x(static_cast<long long>(range.begin.value()))),
        size_(_mm256_set1_epi64x(static_cast<long long>(range.size()))) {}

  [[gnu::target("avx2")]] static Line load(const Word* words) {
    return {*reinterpret_cast<const __m256i_u*>(words), *reinterpret_cast<const __m256i_u*>(words + 4)};
  }
  /// Reads only the first `count` words, or eight if there are more. The others are zero.
  [[gnu::target("avx2")]] static Line load_first(const Word* words, std::size_t count) {
    const Line wanted = load(&kFirstWords[8 - std::min<std::size_t>(count, 8)]);
    const auto* from = reinterpret_cast<const long long*>(words);
    return {_mm256_maskload_epi64(from, wanted.low), _mm256_maskload_epi64(from + 4, wanted.high)};
  }
  /// Gives one bit for each byte of a half line at which either half has `value`.
  [[gnu::target("avx2")]] static unsigned find_byte(const Line& line, std::uint8_t value) {
    const __m256i sought = _mm256_set1_epi8(static_cast<char>(value));
    return static_cast<unsigned>(
        _mm256_movemask_epi8(_mm256_cmpeq_epi8(line.low, sought) | _mm256_cmpeq_epi8(line.high, sought)));
  }

  /// Writes the offsets of those of the `wanted` words that point into the range to `kept`, and gives their end. It may
  /// write eight words in all.
  [[gnu::target("avx2,popcnt")]] Word* keep(const Line& line, Word* kept, unsigned wanted = 0xff) const {
    return keep_four(line.high, keep_four(line.low, kept, wanted), wanted >> 4);
  }

  /// Keeps the words of a whole object, as keep() does. It adds to `places` what find_byte() gives for each line.
  [[gnu::target("avx2,popcnt")]] Word* keep_all(Range object, Word* kept, std::uint8_t sought, unsigned& places) const {
    const Word* words = object.begin.as<Word>();
    for (auto left = static_cast<std::ptrdiff_t>(object.size() / sizeof(Word)); left > 0; left -= 8, words += 8) {
      const Line line = load_first(words, static_cast<std::size_t>(left));
      places |= find_byte(line, sought);
      kept = keep(line, kept);
    }
    return kept;
  }

 private:
  [[gnu::target("avx2,popcnt")]] Word* keep_four(__m256i words, Word* kept, unsigned wanted) const {
    const __m256i offsets = (words & mask_) - base_;
    const unsigned inside =
        static_cast<unsigned>(_mm256_movemask_pd(reinterpret_cast<__m256d>(~offsets & (offsets - size_)))) & wanted;
    *reinterpret_cast<__m256i_u*>(kept) =
        _mm256_permutevar8x32_epi32(offsets, *reinterpret_cast<const __m256i*>(&kPackings[inside]));
    return kept + __builtin_popcount(inside);
  }

  static constexpr Word kAll = ~Word{0};
  static constexpr std::array<Word, 16> kFirstWords{kAll, kAll, kAll, kAll, kAll, kAll, kAll, kAll};
  /// For each choice among four words, the 32-bit lanes that bring the chosen ones to the front.
  alignas(32) static constexpr auto kPackings = [] {
    std::array<std::array<std::uint32_t, 8>, 16> packings{};
    for (unsigned chosen = 0; chosen < packings.size(); ++chosen) {
      for (unsigned lane = 0, next = 0; lane < 8; ++lane) {
        if ((chosen >> lane / 2 & 1) != 0) packings[chosen][next++] = lane;
      }
    }
    return packings;
  }();

  __m256i mask_, base_, size_;
};

}  // namespace gleaner::platform
