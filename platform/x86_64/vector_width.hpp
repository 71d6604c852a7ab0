// The widths of vector that the tracer's loops are compiled for.
//
// Each has a header, vectors_WIDTH.hpp, of which a source file includes one. It defines a struct of operations, and
// the attribute GLEANER_VECTOR_CODE for the functions that use them.
#pragma once

#include <cstdint>

#include "platform/units.hpp"

namespace gleaner::platform {

enum class VectorWidth : std::uint8_t { sse2, avx2, avx512 };

/// The widest that the processor runs well. It asks glibc, so `GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX512F` narrows it,
/// and so does `-AVX2`.
VectorWidth best_vector_width();

inline constexpr Bytes kLineBytes = 64;
inline constexpr unsigned kLineWords = kLineBytes / sizeof(Word);

/// Matches the words for which `(word & mask) - base < size`. That difference is the word's offset. `size` is under
/// 2^63.
struct WordTest {
  Word mask, base;
  Bytes size;
};

/// Matches the bytes for which `((byte - base) & mask) <= most`.
struct ByteTest {
  std::uint8_t base, mask, most;
};

}  // namespace gleaner::platform
