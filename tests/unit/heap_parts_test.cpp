// Seeded property tests: each of the heap's small structures against a plain model.

#include <gtest/gtest.h>

#include <random>
#include <span>
#include <vector>

#include "gleaner/detail/abi.hpp"
#include "platform/machine.hpp"
#include "platform/x86_64/byte_vector.hpp"
#include "runtime/base/block_bitmap.hpp"
#include "runtime/heap/heap_map.hpp"

namespace gleaner {
namespace {

TEST(SizeClasses, EachSizeGetsTheSmallestSlotWithASpareByte) {
  for (Bytes size = 0; size < detail::largest_slot; ++size) {
    const unsigned chosen = detail::class_above[size / 16];
    ASSERT_GT(detail::slot_sizes[chosen], size);
    ASSERT_TRUE(chosen == 0 || detail::slot_sizes[chosen - 1] <= size) << size;
  }
}

TEST(BlockDescriptor, TheReciprocalDividesEveryOffsetExactly) {
  for (Bytes size = detail::smallest_slot; size <= detail::largest_slot; size += 8) {
    const runtime::BlockDescriptor descriptor{runtime::BlockDescriptor::reciprocal_of(size), 0, 0, 0};
    for (Bytes start = size; start < runtime::kBlockBytes; start += size) {
      ASSERT_EQ(descriptor.slot_at(start), start / size);
      ASSERT_EQ(descriptor.slot_at(start - 1), start / size - 1);
    }
  }
}

TEST(BlockBitmap, AgreesWithAStringOfBits) {
  using runtime::BlockBitmap;
  std::minstd_rand random(1);
  BlockBitmap bitmap;
  std::string model(BlockBitmap::kBits, '0');
  const auto position = [](std::size_t found) { return std::min<std::size_t>(found, BlockBitmap::kBits); };
  for (int step = 0; step < 20000; ++step) {
    const unsigned begin = random() % BlockBitmap::kBits;
    const unsigned end = std::min<unsigned>(begin + random() % 200, BlockBitmap::kBits);
    const char bit = random() % 2 == 0 ? '0' : '1';
    ASSERT_EQ(bitmap.fill(begin, end, bit == '1'), end - begin - std::count(&model[begin], &model[end], bit));
    model.replace(begin, end - begin, end - begin, bit);
    const unsigned length = 1 + random() % 300;
    ASSERT_EQ(bitmap.find_run(length), position(model.find(std::string(length, '1'))));
    ASSERT_EQ(bitmap.next(end, false), position(model.find('0', end)));
  }
}

TEST(ByteVector, FillWritesExactlyItsBytes) {
  for (std::size_t count = 1; count <= 100; ++count) {
    std::array<std::uint8_t, 128> bytes{};
    platform::fill_bytes(&bytes[7], 9, count);
    for (std::size_t at = 0; at < bytes.size(); ++at) ASSERT_EQ(bytes[at], at >= 7 && at < 7 + count ? 9 : 0) << count;
  }
}

}  // namespace
}  // namespace gleaner
