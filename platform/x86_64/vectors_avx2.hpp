// Operations on four words at a time. vectors_sse2.hpp says what each does.
#pragma once

#include <immintrin.h>

#include <array>

#include "platform/x86_64/vector_width.hpp"

#define GLEANER_VECTOR_CODE [[gnu::target("avx2,bmi,popcnt")]]

namespace gleaner::platform {

struct Avx2 {
  using Words = Word __attribute__((vector_size(32)));
  struct Line {
    Words low, high;
  };
  static constexpr Words kIndices{0, 1, 2, 3};

  GLEANER_VECTOR_CODE static Words multiply_low(Words left, Words right) {
    return Words(_mm256_mul_epu32(__m256i(left), __m256i(right)));
  }
  GLEANER_VECTOR_CODE static Words shift_in(Words before, Words words) {
    return __builtin_shufflevector(before, words, 3, 4, 5, 6);
  }
  GLEANER_VECTOR_CODE static unsigned nonzero(Words words) { return signs(Words(words == 0)) ^ 0xf; }
  GLEANER_VECTOR_CODE static void pack(Words words, unsigned chosen, Word*& to) {
    const __m256i packing = *reinterpret_cast<const __m256i*>(&kPackings[chosen]);
    *reinterpret_cast<__m256i_u*>(to) = _mm256_permutevar8x32_epi32(__m256i(words), packing);
    to += __builtin_popcount(chosen);
  }

  [[gnu::no_sanitize_thread]] GLEANER_VECTOR_CODE static Line load(Address line) {
    return {Words(line.as<const __m256i>()[0]), Words(line.as<const __m256i>()[1])};
  }
  GLEANER_VECTOR_CODE static unsigned keep(const Line& line, unsigned wanted, WordTest test, Word*& kept) {
    const unsigned low = keep_half(line.low, wanted, test, kept);
    return low | keep_half(line.high, wanted >> 4, test, kept) << 4;
  }
  GLEANER_VECTOR_CODE static std::uint64_t find(const Line& line, ByteTest test) {
    return find_in_half(line.low, test) | find_in_half(line.high, test) << 32;
  }

 private:
  GLEANER_VECTOR_CODE static unsigned signs(Words words) {
    return static_cast<unsigned>(_mm256_movemask_pd(__m256d(words)));
  }
  GLEANER_VECTOR_CODE static unsigned keep_half(Words words, unsigned wanted, WordTest test, Word*& kept) {
    const Words offsets = (words & test.mask) - test.base;
    const unsigned inside = signs(~offsets & (offsets - test.size)) & wanted;
    pack(offsets, inside, kept);
    return inside;
  }
  GLEANER_VECTOR_CODE static std::uint64_t find_in_half(Words words, ByteTest test) {
    using Bytes32 = std::uint8_t __attribute__((vector_size(32)));
    return static_cast<unsigned>(
        _mm256_movemask_epi8(__m256i(((Bytes32(words) - test.base) & test.mask) <= test.most)));
  }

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
};

}  // namespace gleaner::platform
