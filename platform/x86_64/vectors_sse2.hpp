// Operations on two words at a time, which every x86-64 processor has.
#pragma once

#include <array>

#include "platform/x86_64/byte_vector.hpp"
#include "platform/x86_64/vector_width.hpp"

#define GLEANER_VECTOR_CODE

namespace gleaner::platform {

struct Sse2 {
  using Words = Word __attribute__((vector_size(16)));
  using Line = std::array<ByteVector, kLineBytes / kVectorBytes>;
  static constexpr Words kIndices{0, 1};

  /// Multiplies the low 32 bits of each pair of lanes.
  static Words multiply_low(Words left, Words right) { return Words(_mm_mul_epu32(__m128i(left), __m128i(right))); }
  /// Gives the last lane of `before`, and then all but the last of `words`.
  static Words shift_in(Words before, Words words) { return Words{before[1], words[0]}; }
  /// Gives a bit for each lane that is not zero.
  static unsigned nonzero(Words words) { return (words[0] != 0 ? 1 : 0) | (words[1] != 0 ? 2 : 0); }
  /// Appends the `chosen` lanes to `to`. It may write to as many places as there are lanes.
  static void pack(Words words, unsigned chosen, Word*& to) {
    for (const unsigned lane : {0U, 1U}) {
      *to = words[lane];
      to += chosen >> lane & 1;
    }
  }

  /// Reads an aligned line, which the program may be writing. Each word is read whole.
  static Line load(Address line) {
    return {load_bytes(line.as()), load_bytes((line + 16).as()), load_bytes((line + 32).as()),
            load_bytes((line + 48).as())};
  }
  /// Appends to `kept` the offsets of the `wanted` words that match, and gives a bit for each. It may write to eight
  /// places.
  static unsigned keep(const Line& line, unsigned wanted, WordTest test, Word*& kept) {
    unsigned inside = 0;
    for (unsigned part = 0; part < line.size(); ++part) {
      const Words offsets = (Words(line[part]) & test.mask) - test.base;
      const unsigned chosen =
          static_cast<unsigned>(_mm_movemask_pd(__m128d(~offsets & (offsets - test.size)))) & wanted >> 2 * part;
      pack(offsets, chosen, kept);
      inside |= chosen << 2 * part;
    }
    return inside;
  }
  /// Gives a bit for each byte that matches.
  static std::uint64_t find(const Line& line, ByteTest test) {
    using Bytes16 = std::uint8_t __attribute__((vector_size(16)));
    std::uint64_t found = 0;
    for (unsigned part = 0; part < line.size(); ++part)
      found |= std::uint64_t{lanes(ByteVector(((Bytes16(line[part]) - test.base) & test.mask) <= test.most))}
               << part * kVectorBytes;
    return found;
  }
};

}  // namespace gleaner::platform
