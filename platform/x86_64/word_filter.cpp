#include "platform/x86_64/word_filter.hpp"

// glibc's header uses C's name for the type, which Clang does not define in standard C++.
#define _Bool bool
#include <sys/platform/x86.h>

#include "platform/x86_64/word_filter_avx2.hpp"

namespace gleaner::platform {

bool has_word_vectors() { return CPU_FEATURE_ACTIVE(AVX2) && CPU_FEATURE_ACTIVE(BMI1) && CPU_FEATURE_ACTIVE(POPCNT); }

GLEANER_WORD_VECTORS std::size_t filter_words_avx2(Word* words, std::size_t count, Word mask, Range range) {
  const WordFilter filter(mask, range);
  Word* kept = words;
  std::size_t at = 0;
  for (; at + 8 <= count; at += 8) kept = filter.keep(WordFilter::load(words + at), kept);
  if (at < count) kept = filter.keep(WordFilter::load(words + at), kept, (1U << (count - at)) - 1);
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
