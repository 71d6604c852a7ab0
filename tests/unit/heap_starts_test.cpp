// Wherever the heap starts, arrays of ordinary numbers must not be full of words that point into it.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <random>
#include <span>
#include <vector>

#include "platform/extent.hpp"

namespace gleaner::platform {
namespace {

/// Reads a word at each byte offset of the numbers, and gives the most that point into any one GiB of `area`.
template <class Number>
int most_false_pointers_per_gibibyte(const std::vector<Number>& numbers, Range area) {
  const std::span bytes = std::as_bytes(std::span(numbers));
  std::map<Word, int> counts;
  int most = 0;
  for (std::size_t at = 0; at + sizeof(Word) <= bytes.size(); ++at) {
    Word word = 0;
    std::memcpy(&word, &bytes[at], sizeof word);
    const Address target(word << 16 >> 16);
    if (area.contains(target)) most = std::max(most, ++counts[target.value() / 1_GiB]);
  }
  return most;
}

template <class Number, class Distribution>
void expect_quiet_starts(Distribution distribution) {
  constexpr Bytes kHalf = 256_GiB, kGrowth = 48_GiB;
  std::mt19937_64 random(1);
  std::vector<Number> numbers(4_MiB / sizeof(Number));
  for (Number& number : numbers) number = static_cast<Number>(distribution(random));
  EXPECT_GT(most_false_pointers_per_gibibyte(numbers, kQuietArea), 250) << "these numbers point nowhere in particular";
  for (const Bytes half : {Bytes{0}, kHalf}) {
    const Range reach{kHeapStarts.begin + half, kHeapStarts.end + half + kGrowth};
    EXPECT_LT(most_false_pointers_per_gibibyte(numbers, reach), 100);
  }
}

TEST(HeapStarts, AreAwayFromWhereArraysOfNumbersPoint) {
  for (const double largest : {1.0, 1e3, 1e9}) {
    expect_quiet_starts<double>(std::uniform_real_distribution(0.0, largest));
  }
  expect_quiet_starts<float>(std::uniform_real_distribution(0.0, 1.0));
  expect_quiet_starts<int>(std::uniform_int_distribution(0, 1'000'000));
  expect_quiet_starts<long>(std::uniform_int_distribution(0, 1'000'000));
}

}  // namespace
}  // namespace gleaner::platform
