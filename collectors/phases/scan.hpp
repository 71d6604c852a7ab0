// Finding the words that may be pointers, and the objects on given pages.
#pragma once

#include "runtime/base/options.hpp"
#include "runtime/heap/adopted_stacks.hpp"
#include "runtime/heap/blacklist.hpp"
#include "runtime/heap/heap_map.hpp"

namespace gleaner::collectors {

using runtime::BlockDescriptor;
using runtime::BlockIndex;
using runtime::heap;
using runtime::Slot;
using runtime::Slots;
using runtime::SlotState;
using runtime::Trace;
namespace slot_state = runtime::slot_state;

/// Where leaks are sought, a pointer up to this far before a block keeps it, as one to a 1-based array does.
inline Bytes lead_in() { return runtime::options.leaks == runtime::LeakPolicy::keep ? 0 : sizeof(Word); }

/// The sixth byte, which is the same for nearly all addresses of the heap.
inline constexpr Bytes kTagByte = 5;
inline std::uint8_t tag_byte_of(Address address) { return static_cast<std::uint8_t>(address.value() >> 8 * kTagByte); }

/// Whether a word that has bits above its address counts as a pointer to `target`. One word of noise in 512 points into
/// the heap's range, so a large buffer of it would keep other buffers, and they more. So a word that is also unaligned
/// must point near the start of its object, and no tagged word keeps a large block that a destructor has freed.
inline bool tagged_word_counts(Address where, Address target) {
  constexpr Bytes kNearStart = 64;
  const bool aligned = where.value() % sizeof(Word) == 0;
  // Most noise points far beyond the heap's top, and looking that up would miss every cache. Nearer noise must reach
  // the blacklist.
  if (!aligned && runtime::blacklist::is_far_off(target)) return false;
  const BlockDescriptor descriptor = heap.descriptor(heap.block_at(target));
  const bool large_malloc = descriptor.has(BlockDescriptor::kLarge) && descriptor.has(BlockDescriptor::kExplicit);
  const Slot slot = aligned && !large_malloc ? Slot{} : heap.find(target);
  return !slot || ((aligned || target - slot.address < kNearStart) && !(large_malloc && slot.is_spent()));
}

/// Gives what the word at any byte offset points at in the heap, with or without a tag, or else null.
inline Address unaligned_pointer_at(Address where) {
  const Word word = where.load();
  const Address target(word & runtime::kAddressMask);
  return heap.contains(target) && (word == target.value() || tagged_word_counts(where, target)) ? target : Address();
}

/// Calls `visit(where, target)` for each word of `range`, at any byte offset, that points into the heap, with or
/// without a tag. It searches for the sixth byte of a heap address. Reads whole, aligned 64-byte lines.
template <class Visit>
inline void for_each_unaligned_pointer(Range range, Visit visit) {
  if (range.size() < sizeof(Word)) return;
  const Range all = heap.range();
  const platform::BytePattern low{0xff, tag_byte_of(all.begin)};
  const platform::BytePattern high{0xff, tag_byte_of(all.end - 1)};
  const Range tags{range.begin + kTagByte, range.end - (sizeof(Word) - kTagByte - 1)};
  std::uint64_t inside = ~std::uint64_t{0} << tags.begin.value() % 64;
  for (Address line = tags.begin.down(64); line < tags.end; line += 64, inside = ~std::uint64_t{0}) {
    const auto count = static_cast<unsigned>(std::min<Bytes>(tags.end - line, 64));
    std::uint64_t found = low.find(line.as<std::uint8_t>(), count);
    if (high.value != low.value) found |= high.find(line.as<std::uint8_t>(), count);
    for (found &= inside; found != 0; found &= found - 1) {
      const Address where = line + static_cast<Bytes>(std::countr_zero(found)) - kTagByte;
      if (const Address target = unaligned_pointer_at(where)) visit(where, target);
    }
  }
}

template <class Visit>
inline void for_each_pointer(Range range, bool unaligned, Visit visit) {
  if (unaligned) return for_each_unaligned_pointer(range, visit);
  const Address base = heap.base;
  const Bytes size = heap.size;
  for (Address where = range.begin; where + sizeof(Word) <= range.end; where += sizeof(Word)) {
    const Address target(where.load() & runtime::kAddressMask);
    if (target - base < size) visit(where, target);
  }
}

/// The descriptor by which to scan an object, which for an adopted stack is not its block's.
inline BlockDescriptor descriptor_to_scan(const Slot& slot) {
  BlockDescriptor descriptor = heap.descriptor(slot.block);
  if (descriptor.has(BlockDescriptor::kAttached) && runtime::is_untracked_stack(slot))
    descriptor.flags |= BlockDescriptor::kScanned | BlockDescriptor::kUnaligned;
  return descriptor;
}

/// Compiled code may keep only an address just outside an object, to which it adds an index. So a word on a stack pins
/// whatever lies in this range.
inline Range reach_of(Address target) {
  return Range{target - detail::smallest_slot, target + 65}.within(heap.range());
}
/// Whether a block's objects could be the stacks of fibers.
inline bool may_be_stack(BlockDescriptor descriptor) {
  return descriptor.has(BlockDescriptor::kUnaligned) &&
         (descriptor.has(BlockDescriptor::kLarge) || descriptor.slot_size >= kPageBytes);
}
inline bool is_in_young_block(Address target) {
  return (heap.block_flags[heap.block_at(target)] & runtime::block_flag::kYoung) != 0;
}
inline bool reaches_young_block(Address target) {
  return is_in_young_block(reach_of(target).begin) || is_in_young_block(reach_of(target).end - 1);
}

/// One bit per page of a block.
using Cards = std::uint8_t;
inline constexpr Cards kAllCards = 0xff;
static_assert(runtime::kPagesPerBlock == 8);

struct Pages {
  BlockIndex block;
  Cards cards;
};

/// The objects in use whose state matches.
struct Selection {
  platform::BytePattern pattern;

  [[nodiscard]] std::uint64_t find(const SlotState* states, unsigned count) const {
    const std::uint64_t found = pattern.find(states, count);
    return pattern.value != 0 ? found : found & ~slot_state::kIsVacant.find(states, count);
  }
};
inline constexpr Selection kOldObjects{slot_state::kIsOld};
inline constexpr Selection kMarkedObjects{{slot_state::kWhite, 0}};
inline constexpr Selection kAllObjects{{0, 0}};

/// Calls `visit(range)` for each stretch of selected objects on the pages. A stretch reaches a word beyond its pages
/// where the objects do, so that it holds each pointer that is partly on them.
template <class Visit>
inline void for_each_stretch(Pages pages, Selection selection, Visit visit) {
  const BlockDescriptor descriptor = heap.descriptor(pages.block);
  const Slots slots = heap.slots_of(pages.block);
  if (slots.count == 0) return;
  const Address start = heap.start_of(pages.block);
  const Bytes margin = descriptor.has(BlockDescriptor::kUnaligned) ? sizeof(Word) : 0;
  platform::for_each_bit_run(pages.cards, [&](unsigned page, unsigned count) {
    const Range window{start + page * kPageBytes - margin, start + (page + count) * kPageBytes + margin};
    const bool small = descriptor.has(BlockDescriptor::kSmall);
    const unsigned end = small ? std::min(descriptor.slot_at((page + count) * kPageBytes - 1) + 1, slots.count) : 1;
    for (unsigned at = small ? descriptor.slot_at(page * kPageBytes) : 0; at < end; at += 64) {
      platform::for_each_bit_run(selection.find(slots.state + at, end - at), [&](unsigned first, unsigned length) {
        const Range stretch = Range::sized(slots[at + first].address, length * slots.size).within(window);
        if (!stretch.empty()) visit(stretch);
      });
    }
  });
}

}  // namespace gleaner::collectors
