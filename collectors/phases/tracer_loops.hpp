// The tracer's inner loops, which lead from objects to the states of what they point at.
//
// Objects vary in size and content too much for a branch predictor. So they are cut into cache lines, and each loop
// takes the same steps for every line or pointer. tracer_loops_generic.hpp has the loops, for any width of vector.
#pragma once

#include <array>
#include <span>

#include "collectors/phases/slot_lookup.hpp"
#include "platform/x86_64/vector_width.hpp"

namespace gleaner::collectors {

using platform::kLineBytes;
using platform::kLineWords;

/// The loops may read and write this many elements past the last of any array.
inline constexpr std::size_t kLoopSlack = 8;

/// Memory that is waiting to be scanned.
struct Lines {
  static constexpr std::size_t kMostObjects = 64, kMostPerObject = 8, kMost = kMostObjects * kMostPerObject;

  std::size_t count = 0;
  /// Some of them may hold pointers at any byte offset.
  bool unaligned = false;
  /// Where they lie in long stretches, what lies this far beyond each is prefetched as it is scanned.
  Bytes prefetch_ahead = 0;
  /// Each has a line's address, and in its top byte a bit for each word that is to be scanned.
  std::array<Word, kMost + kLoopSlack> pieces;

  static constexpr unsigned kWantedShift = 56;
  static Address address_of(Word piece) { return Address(piece << 8 >> 8); }
};

/// Tells the words and bytes of a line that may belong to pointers into the heap.
struct LineTest {
  platform::WordTest word;
  /// These match the byte at kTagByte of such a pointer, and the one before it.
  platform::ByteTest tag, before_tag;
};

/// A line that may hold pointers other than its aligned words that match.
struct Suspect {
  Address line;
  /// A bit for each byte that looks like the tag byte of one.
  std::uint64_t tags;
};

/// What some offsets into the heap lead to.
struct Targets {
  static constexpr std::size_t kMost = 256;

  /// The address of each one's state, and its item. They mean something only where `found` is a candidate.
  std::array<Word, kMost + kLoopSlack> states, items;
  /// Each one's state. It is free if the offset needs Tracer::claim_unusual(), and spent if it needs nothing.
  std::array<SlotState, kMost + 64> found;
};

struct TracerLoops {
  struct Filtered {
    Bytes* offsets_end;
    Suspect* suspects_end;
  };

  /// Appends the lines of the objects, and prefetches them. Gives a bit for each object that has too many, and that it
  /// has left out.
  std::uint64_t (*cut)(std::span<const Item> objects, Lines& lines);
  /// Writes the offsets of the lines' aligned pointers, and the suspects if the lines are `unaligned`.
  Filtered (*filter)(const Lines& lines, const LineTest& test, Bytes* offsets, Suspect* suspects);
  /// Blocks with any of the `ignored` flags need nothing. Gives the union of all blocks' flags.
  std::uint8_t (*look_up)(std::span<const Bytes> offsets, std::uint8_t ignored, Targets& targets);
};

extern constinit const TracerLoops kSse2Loops, kAvx2Loops, kAvx512Loops;

inline const TracerLoops& loops_for(platform::VectorWidth width) {
  return *std::array{&kSse2Loops, &kAvx2Loops, &kAvx512Loops}[static_cast<std::size_t>(width)];
}

}  // namespace gleaner::collectors
