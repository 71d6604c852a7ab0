// Picks out the words that point into a range.
#pragma once

#include "platform/units.hpp"

/// Marks a function that may run only if has_word_vectors() is true.
#define GLEANER_WORD_VECTORS [[gnu::target("avx2,bmi,popcnt")]]

namespace gleaner::platform {

/// Says whether the processor has AVX2. It asks glibc, so `GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX2` turns the vectors
/// off.
bool has_word_vectors();

/// Gives `value`. If `guess` is mostly equal to it and is known sooner, what follows need not wait for `value`.
inline Word predicted(Word value, Word guess) {
  asm("cmp %[value], %[guess]; je 1f; mov %[value], %[guess]; 1:" : [guess] "+r"(guess) : [value] "r"(value) : "cc");
  return guess;
}

/// The filter may read and write this many words past the last.
inline constexpr std::size_t kFilterSlack = 8;

/// Replaces `words` by the offsets into `range` of those that point into it once `mask` is applied. Gives their number.
std::size_t filter_words(Word* words, std::size_t count, Word mask, Range range);
std::size_t filter_words_avx2(Word* words, std::size_t count, Word mask, Range range);

}  // namespace gleaner::platform
