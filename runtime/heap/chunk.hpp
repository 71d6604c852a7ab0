// A chunk is a large piece of the heap's range, from which the block pool cuts runs of blocks.
#pragma once

#include "runtime/base/block_bitmap.hpp"
#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime::block_pool {

/// A chunk serves one of these.
enum class Use : std::uint8_t {
  scanned,
  pointer_free,
  /// Big malloc blocks, of which programs often touch little, and those that are likely to be swapped. They get no huge
  /// pages.
  bulk,
};

inline constexpr Bytes kLargestChunk = BlockBitmap::kBits * kBlockBytes;
inline constexpr unsigned kNone = BlockBitmap::kBits;
/// A stretch is the blocks of one huge page.
inline constexpr unsigned kStretch = kHugePageBytes / kBlockBytes;

/// One bit for each stretch of a chunk.
using Stretches = std::uint32_t;
static_assert(BlockBitmap::kBits / kStretch == 32);

inline Stretches stretches_of(unsigned begin, unsigned end) {
  return static_cast<Stretches>((std::uint64_t{2} << (end - 1) / kStretch) - (std::uint64_t{1} << begin / kStretch));
}

struct Chunk {
  Range range;
  Use use;
  unsigned unused_count;
  /// Lengths of which there is known to be no run in `unused`, and in `spare`.
  unsigned too_long, too_long_spare;
  BlockBitmap unused;
  /// The unused blocks that are resident, and may hold old data.
  BlockBitmap spare;
  /// The stretches that were brought in ahead of need, and have not been cut from since.
  Stretches ahead = 0;
  /// The stretches for which asking for a huge page again would be of no use.
  Stretches joined = 0;

  [[nodiscard]] unsigned index_of(Address address) const {
    return static_cast<unsigned>((address - range.begin) / kBlockBytes);
  }
  [[nodiscard]] Range part(unsigned begin, unsigned end) const {
    return {range.begin + begin * kBlockBytes, range.begin + end * kBlockBytes};
  }
  [[nodiscard]] unsigned block_count() const { return index_of(range.end); }
  [[nodiscard]] bool is_resident(unsigned begin, unsigned end) const {
    for (unsigned at = unused.next(begin, true); at < end; at = unused.next(at + 1, true)) {
      if (spare.next(at, true) != at) return false;
    }
    return true;
  }

  [[nodiscard]] bool holds_nothing() const { return unused_count == block_count() && spare.next(0, true) == kNone; }

  void make_unused(unsigned begin, unsigned end) {
    unused_count += unused.fill(begin, end, true);
    too_long = kNone + 1;
  }
  /// Takes unused blocks out, and says how many of them were spare.
  unsigned remove(unsigned begin, unsigned end) {
    unused_count -= unused.fill(begin, end, false);
    return spare.fill(begin, end, false);
  }
  void make_spare(unsigned begin, unsigned end) {
    make_unused(begin, end);
    spare.fill(begin, end, true);
    too_long_spare = kNone + 1;
  }
};

}  // namespace gleaner::runtime::block_pool
