#include "platform/word_filter.hpp"

#include <immintrin.h>

#include <array>

namespace gleaner::platform {
namespace {

/// For each choice among four words, the 32-bit lanes that bring the chosen ones to the front.
alignas(32) constexpr auto kPackings = [] {
  std::array<std::array<std::uint32_t, 8>, 16> packings{};
  for (unsigned chosen = 0; chosen < packings.size(); ++chosen) {
    for (unsigned lane = 0, next = 0; lane < 8; ++lane) {
      if ((chosen >> lane / 2 & 1) != 0) packings[chosen][next++] = lane;
    }
  }
  return packings;
}();

}  // namespace

[[gnu::target("avx2,popcnt")]] std::size_t filter_words_avx2(Word* words, std::size_t count, Word mask, Range range) {
  using Four = __m256i_u;
  const auto base = static_cast<long long>(range.begin.value());
  const auto size = static_cast<long long>(range.size());
  Word* kept = words;
  for (std::size_t at = 0; at < count; at += 8) {
    // Both loads come before both stores, whose addresses depend on what was loaded.
    const Four low = (*reinterpret_cast<const Four*>(words + at) & static_cast<long long>(mask)) - base;
    const Four high = (*reinterpret_cast<const Four*>(words + at + 4) & static_cast<long long>(mask)) - base;
    unsigned inside = static_cast<unsigned>(_mm256_movemask_pd(reinterpret_cast<__m256d>(~low & (low - size))) |
                                            _mm256_movemask_pd(reinterpret_cast<__m256d>(~high & (high - size))) << 4);
    if (count - at < 8) inside &= (1U << (count - at)) - 1;
    *reinterpret_cast<Four*>(kept) =
        _mm256_permutevar8x32_epi32(low, *reinterpret_cast<const Four*>(&kPackings[inside & 15]));
    *reinterpret_cast<Four*>(kept + __builtin_popcount(inside & 15)) =
        _mm256_permutevar8x32_epi32(high, *reinterpret_cast<const Four*>(&kPackings[inside >> 4]));
    kept += __builtin_popcount(inside);
  }
  return static_cast<std::size_t>(kept - words);
}

std::size_t filter_words(Word* words, std::size_t count, Word mask, Range range) {
  std::size_t kept = 0;
  for (std::size_t at = 0; at < count; ++at) {
    const Bytes offset = Address(words[at] & mask) - range.begin;
    words[kept] = offset;
    kept += offset < range.size() ? 1 : 0;
  }
  return kept;
}

}  // namespace gleaner::platform
