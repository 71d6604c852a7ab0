// Vectors of four words, on AVX2. Code that uses them is marked GLEANER_WORD_VECTORS.
#pragma once

#include <immintrin.h>

#include <cstring>

#include "platform/x86_64/word_filter.hpp"

namespace gleaner::platform {

using WordVector = Word __attribute__((vector_size(32)));

GLEANER_WORD_VECTORS inline WordVector load_words(const Word* from) {
  WordVector words;
  std::memcpy(&words, from, sizeof words);
  return words;
}

GLEANER_WORD_VECTORS inline void store_words(Word* to, WordVector words) { std::memcpy(to, &words, sizeof words); }

/// Multiplies the low 32 bits of each pair of lanes.
GLEANER_WORD_VECTORS inline WordVector multiply_low(WordVector left, WordVector right) {
  return reinterpret_cast<WordVector>(
      _mm256_mul_epu32(reinterpret_cast<__m256i>(left), reinterpret_cast<__m256i>(right)));
}

/// Gives one bit for each lane of a comparison.
template <class Matches>
GLEANER_WORD_VECTORS inline std::uint64_t lane_bits(Matches matches) {
  return static_cast<unsigned>(_mm256_movemask_pd(reinterpret_cast<__m256d>(matches)));
}

}  // namespace gleaner::platform
