// Searches and rewrites byte tables, 16 bytes at a time. A table may be read up to 64 bytes past its end.
#pragma once

#include <emmintrin.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

namespace gleaner::platform {

/// Comparisons give 0xff or 0 in each lane.
using ByteVector = std::int8_t __attribute__((vector_size(16)));
inline constexpr unsigned kVectorBytes = sizeof(ByteVector);

/// Other threads may be writing single bytes meanwhile. Each is read whole, which is all that a search needs.
[[gnu::no_sanitize_thread]] inline ByteVector load_bytes(const void* from) {
  const __m128i bytes = *static_cast<const __m128i_u*>(from);
  return std::bit_cast<ByteVector>(bytes);
}
inline void store_bytes(void* to, ByteVector bytes) { std::memcpy(to, &bytes, sizeof bytes); }
inline ByteVector each(std::uint8_t value) { return ByteVector{} + static_cast<std::int8_t>(value); }
/// Gives one bit for each lane of a comparison.
inline unsigned lanes(ByteVector matches) {
  return static_cast<unsigned>(_mm_movemask_epi8(std::bit_cast<__m128i>(matches)));
}

/// Writes exactly `count` bytes, which is at least one and mostly small.
inline void fill_bytes(std::uint8_t* to, std::uint8_t value, std::size_t count) {
  if (count < 4) {
    to[0] = to[count / 2] = to[count - 1] = value;
  } else if (count <= kVectorBytes) {
    for (const std::size_t at : {0, 4, 8, 12}) std::memset(to + std::min(at, count - 4), value, 4);
  } else {
    for (std::size_t at = 0; at < count; at += kVectorBytes)
      store_bytes(to + std::min(at, count - kVectorBytes), each(value));
  }
}

/// Passes `count` bytes, rounded up to whole vectors, through `change`. No other thread may be writing them.
template <class Change>
inline void rewrite_bytes(std::uint8_t* bytes, unsigned count, Change change) {
  for (unsigned at = 0; at < count; at += kVectorBytes) store_bytes(bytes + at, change(load_bytes(bytes + at)));
}

/// Counts the true lanes of up to 255 comparisons.
class LaneCounter {
 public:
  void add(ByteVector matches) { counts_ -= std::bit_cast<Counts>(matches); }
  [[nodiscard]] unsigned total() const {
    const __m128i sums = _mm_sad_epu8(std::bit_cast<__m128i>(counts_), _mm_setzero_si128());
    return static_cast<unsigned>(sums[0] + sums[1]);
  }

 private:
  using Counts = std::uint8_t __attribute__((vector_size(16)));
  Counts counts_{};
};

/// Matches the bytes for which `(byte & mask) == value`.
struct BytePattern {
  std::uint8_t mask;
  std::uint8_t value;

  [[nodiscard]] constexpr bool matches(std::uint8_t byte) const { return (byte & mask) == value; }
  [[nodiscard]] ByteVector matches(ByteVector bytes) const { return (bytes & each(mask)) == each(value); }
  /// Gives one bit for each of the first `count` bytes, or of the first 64.
  [[nodiscard]] std::uint64_t find(const std::uint8_t* bytes, unsigned count) const {
    std::uint64_t found = 0;
    for (unsigned at = 0; at < 64; at += kVectorBytes) {
      found |= std::uint64_t{lanes(matches(load_bytes(bytes + at)))} << at;
    }
    return count >= 64 ? found : found & ((std::uint64_t{1} << count) - 1);
  }
};

/// Calls `visit(index)` for each set bit.
template <class Visit>
inline void for_each_bit(std::uint64_t bits, Visit visit) {
  for (; bits != 0; bits &= bits - 1) visit(static_cast<unsigned>(std::countr_zero(bits)));
}

/// Calls `visit(index)` for each match from `first` up to `end`.
template <class Visit>
inline void for_each_match(const std::uint8_t* bytes, unsigned first, unsigned end, BytePattern pattern, Visit visit) {
  for (unsigned at = first; at < end; at += 64)
    for_each_bit(pattern.find(bytes + at, end - at), [&](unsigned index) { visit(at + index); });
}

/// Calls `visit(index, length)` for each run of set bits.
template <class Visit>
inline void for_each_bit_run(std::uint64_t bits, Visit visit) {
  while (bits != 0) {
    const auto start = static_cast<unsigned>(std::countr_zero(bits));
    visit(start, static_cast<unsigned>(std::countr_one(bits >> start)));
    bits &= bits + (std::uint64_t{1} << start);
  }
}

}  // namespace gleaner::platform
