// Operations on eight words at a time. vectors_sse2.hpp says what each does.
#pragma once

#include <immintrin.h>

#include "platform/x86_64/vector_width.hpp"

#define GLEANER_VECTOR_CODE [[gnu::target("avx512f,avx512bw,avx512dq,bmi,popcnt")]]

namespace gleaner::platform {

struct Avx512 {
  using Words = Word __attribute__((vector_size(64)));
  using Line = Words;
  static constexpr Words kIndices{0, 1, 2, 3, 4, 5, 6, 7};

  GLEANER_VECTOR_CODE static Words multiply_low(Words left, Words right) {
    return Words(_mm512_maskz_mul_epu32(0xff, __m512i(left), __m512i(right)));
  }
  GLEANER_VECTOR_CODE static Words shift_in(Words before, Words words) {
    return __builtin_shufflevector(before, words, 7, 8, 9, 10, 11, 12, 13, 14);
  }
  GLEANER_VECTOR_CODE static unsigned nonzero(Words words) {
    return _mm512_test_epi64_mask(__m512i(words), __m512i(words));
  }
  GLEANER_VECTOR_CODE static void pack(Words words, unsigned chosen, Word*& to) {
    // On Zen 4 and 5, the form that zeroes the other lanes waits for the last value of its destination.
    _mm512_storeu_si512(to, _mm512_mask_compress_epi64(__m512i(words), static_cast<__mmask8>(chosen), __m512i(words)));
    to += __builtin_popcount(chosen);
  }

  [[gnu::no_sanitize_thread]] GLEANER_VECTOR_CODE static Line load(Address line) {
    return Line(*line.as<const __m512i>());
  }
  GLEANER_VECTOR_CODE static unsigned keep(Line line, unsigned wanted, WordTest test, Word*& kept) {
    const auto offsets = __m512i((line & test.mask) - test.base);
    const __mmask8 inside =
        _mm512_mask_cmplt_epu64_mask(static_cast<__mmask8>(wanted), offsets, __m512i(Words{} + test.size));
    pack(Words(offsets), inside, kept);
    return inside;
  }
  GLEANER_VECTOR_CODE static std::uint64_t find(Line line, ByteTest test) {
    using Bytes64 = std::uint8_t __attribute__((vector_size(64)));
    return _mm512_cmple_epu8_mask(__m512i((Bytes64(line) - test.base) & test.mask), __m512i(Bytes64{} + test.most));
  }
};

}  // namespace gleaner::platform
