// The loops of tracer_loops.hpp. One source file for each width of vector includes this, after that width's header.
#pragma once

#include <cstring>

#include "collectors/phases/tracer_loops.hpp"

namespace gleaner::collectors {

/// For each choice among a line's words, a bit for each of their bytes.
inline constexpr auto kBytesOfWords = [] {
  std::array<std::uint64_t, 256> table{};
  for (unsigned words = 0; words < table.size(); ++words) {
    for (unsigned index = 0; index < kLineWords; ++index) table[words] |= Word{words >> index & 1} * 0xff << 8 * index;
  }
  return table;
}();

template <class Vectors>
class GenericLoops {
  using Words = typename Vectors::Words;
  static constexpr std::size_t kLanes = sizeof(Words) / sizeof(Word);

  GLEANER_VECTOR_CODE static Words load(const Word* from) {
    Words words;
    std::memcpy(&words, from, sizeof words);
    return words;
  }
  GLEANER_VECTOR_CODE static void store(Word* to, Words words) { std::memcpy(to, &words, sizeof words); }

  /// Appends the first line of each object, then the second of each that has one, and so on.
  GLEANER_VECTOR_CODE static std::uint64_t cut(std::span<const Item> objects, Lines& lines) {
    std::array<Words, Lines::kMostObjects / kLanes> firsts, wanted;
    const std::size_t count = (objects.size() + kLanes - 1) / kLanes;
    std::uint64_t left_out = 0;
    Words kinds{};
    for (std::size_t at = 0; at < count; ++at) {
      const Words items = Vectors::kIndices + at * kLanes < objects.size() ? load(objects.data() + at * kLanes) : 0;
      const Words skipped = items / sizeof(Word) % kLineWords;
      const Words words = (items & ~kUnalignedItem) >> kItemSizeShift >> 3;
      const auto is_long = skipped + words > Lines::kMostPerObject * kLineWords;
      firsts[at] = items & (runtime::kAddressMask & -kLineBytes);
      wanted[at] = is_long || words == 0 ? 0 : ~Words{} >> (-words % 64) << skipped;
      left_out |= std::uint64_t{Vectors::nonzero(Words(is_long))} << at * kLanes;
      kinds |= items;
    }
    Word* const begin = &lines.pieces[lines.count];
    Word* end = begin;
    Words rest{};
    do {
      rest = Words{};
      for (std::size_t at = 0; at < count; ++at) {
        Vectors::pack(firsts[at] | wanted[at] << Lines::kWantedShift, Vectors::nonzero(wanted[at]), end);
        firsts[at] += kLineBytes;
        rest |= wanted[at] >>= kLineWords;
      }
    } while (Vectors::nonzero(rest) != 0);
    for (const Word piece : std::span(begin, end)) __builtin_prefetch(Lines::address_of(piece).as());
    lines.count = static_cast<std::size_t>(end - lines.pieces.data());
    lines.unaligned |= Vectors::nonzero(kinds & kUnalignedItem) != 0;
    return left_out;
  }

  template <bool Unaligned>
  GLEANER_VECTOR_CODE static TracerLoops::Filtered filter_as(const Lines& lines, const LineTest test, Bytes* offsets,
                                                             Suspect* suspects) {
    constexpr std::uint64_t kAlignedTags = std::uint64_t{0x0101010101010101} << kTagByte;
    const Bytes ahead = lines.prefetch_ahead;
    for (std::size_t index = 0, count = lines.count; index < count; ++index) {
      const Address address = Lines::address_of(lines.pieces[index]);
      __builtin_prefetch((address + ahead).as(), 0, 2);  // The second-level cache can wait for more lines.
      const auto wanted = static_cast<unsigned>(lines.pieces[index] >> Lines::kWantedShift);
      const typename Vectors::Line line = Vectors::load(address);
      [[maybe_unused]] const unsigned kept = Vectors::keep(line, wanted, test.word, offsets);
      if constexpr (Unaligned) {
        // The byte before the first is in another line, so it is taken to match.
        const std::uint64_t tags = Vectors::find(line, test.tag) & (Vectors::find(line, test.before_tag) << 1 | 1) &
                                   kBytesOfWords[wanted] & ~(kBytesOfWords[kept] & kAlignedTags);
        if (tags != 0) [[unlikely]] {
          *suspects++ = {address, tags};
        }
      }
    }
    return {offsets, suspects};
  }
  static TracerLoops::Filtered filter(const Lines& lines, const LineTest& test, Bytes* offsets, Suspect* suspects) {
    return (lines.unaligned ? filter_as<true> : filter_as<false>)(lines, test, offsets, suspects);
  }

  /// Each table is read in a loop of its own, so that the cache misses overlap.
  GLEANER_VECTOR_CODE static std::uint8_t look_up(std::span<const Bytes> all, std::uint8_t ignored, Targets& targets) {
    static constexpr SlotState kUnusual = slot_state::kFree, kNeedless = slot_state::kSpent;
    const SlotTables tables;
    const Bytes* offsets = all.data();
    const std::size_t count = round_up(all.size(), kLoopSlack);
    // The stores are atomic only so that the compiler makes no vector of them, which is slower than single loads.
    Word* descriptors = targets.items.data();
    for (std::size_t at = 0; at < count; at += kLoopSlack) {
#pragma GCC unroll 8
      for (std::size_t lane = 0; lane < kLoopSlack; ++lane)
        __atomic_store_n(descriptors + at + lane, tables.descriptor_at(offsets[at + lane]), __ATOMIC_RELAXED);
    }
    Words previous{}, all_flags{};
    for (std::size_t at = 0; at < count; at += kLanes) {
      const Words offset = load(offsets + at);
      const Words descriptor = load(descriptors + at);
      const Words flags = descriptor >> SlotTables::kFlagsShift;
      const Words size = descriptor >> SlotTables::kSlotSizeShift & 0xffff;
      const Words index = Vectors::multiply_low(offset % runtime::kBlockBytes, descriptor) >> 32;
      const Words row = (offset / runtime::kBlockBytes + tables.slot_table_bias)
                        << (descriptor >> SlotTables::kTierShift & 0xff);
      const Words state = row + index + tables.state_table;
      // A container's three pointers lead to one block, and the branch on the later two would be hard to predict.
      Words chosen = state == Vectors::shift_in(previous, state) ? Address::of(&kNeedless).value() : state;
      chosen = (flags & SlotTables::kChecked) == BlockDescriptor::kSmall ? chosen : Address::of(&kUnusual).value();
      chosen = (flags & Word{ignored}) == 0 ? chosen : Address::of(&kNeedless).value();
      store(&targets.states[at], chosen);
      Words item;
      make_item<Words>(item, (offset & -runtime::kBlockBytes) + tables.base + Vectors::multiply_low(index, size), size,
                       flags);
      store(&targets.items[at], item);
      previous = state;
      all_flags |= flags;
    }
    for (std::size_t at = 0; at < count; at += kLoopSlack) {
#pragma GCC unroll 8
      for (std::size_t lane = 0; lane < kLoopSlack; ++lane)
        targets.found[at + lane] = slot_state::load(Address(targets.states[at + lane]).as<SlotState>());
    }
    Word flags = 0;
    for (std::size_t lane = 0; lane < kLanes; ++lane) flags |= all_flags[lane];
    return static_cast<std::uint8_t>(flags);
  }

 public:
  static constexpr TracerLoops kLoops{cut, filter, look_up};
};

}  // namespace gleaner::collectors
