// Zeroing memory without bringing it into the cache.
#pragma once

#include <emmintrin.h>

#include "platform/units.hpp"

namespace gleaner::platform {

/// An ordinary store first reads its cache line from memory, and these do not. That makes them two to three times as
/// fast on lines that are not cached, and slower on those that are. Both ends of the range are multiples of 16.
inline void zero_past_cache(Range range) {
#pragma GCC unroll 4
  for (auto* next = range.begin.as<__m128i>(); next < range.end.as<__m128i>(); ++next)
    _mm_stream_si128(next, _mm_setzero_si128());
  _mm_sfence();  // Later stores, which may publish the memory, must not overtake these.
}

}  // namespace gleaner::platform
