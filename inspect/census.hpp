// Finds what a collection would keep, with marks of its own, so that looking at the heap changes nothing in it.
// It lives within one pause.
#pragma once

#include "collectors/phases/pause.hpp"
#include "collectors/phases/scan.hpp"
#include "runtime/base/wire.hpp"
#include "runtime/heap/types.hpp"
#include "runtime/references/references.hpp"

namespace gleaner::collectors {

/// Calls `visit(where, target, links)` for each object in use that a word of `range` keeps.
template <class Visit>
inline void for_each_link(Range range, bool unaligned, Visit visit) {
  namespace link = wire::link;
  const Bytes lead = unaligned ? lead_in() : 0;
  for_each_pointer(range, unaligned, [&](Address where, Address target) {
    const std::uint32_t links = (where.value() % sizeof(Word) != 0 ? link::kUnaligned : 0) |
                                (where.load() != target.value() ? link::kTagged : 0);
    const Slot slot = heap.find(target);
    if (slot.in_use()) visit(where, slot, links | (target != slot.address ? link::kInterior : 0));
    if (lead == 0 || slot.range().contains(target + lead)) return;
    if (const Slot next = heap.find(target + lead); next.in_use()) visit(where, next, links | link::kBefore);
  });
}

/// The same for all that an object holds.
template <class Visit>
inline void for_each_link(const Slot& holder, Visit visit) {
  const BlockDescriptor descriptor = descriptor_to_scan(holder);
  if (descriptor.has(BlockDescriptor::kScanned))
    for_each_link(holder.range(), descriptor.has(BlockDescriptor::kUnaligned), visit);
  if (!descriptor.has(BlockDescriptor::kAttached)) return;
  runtime::for_each_attached(holder, [&](Address value) {
    if (const Slot slot = heap.find(value); slot.in_use()) visit(holder.address, slot, wire::link::kAttached);
  });
}

class Census {
 public:
  /// Gets a root's record, in which the node and the label are yet to be filled in.
  using RootVisit = FunctionRef<void(wire::Root, const Slot&)>;

  /// `main_returned` says that the caller is the first thread, and that none of the program's frames is left on it.
  Census(const Pause& pause, bool main_returned) : pause_(pause), main_returned_(main_returned) {}

  /// Passes the leaks: malloc blocks that nothing reaches, not even an object whose destructor has yet to run.
  void find_leaks(FunctionRef<void(const Slot&)> leaked);
  /// Whether the objects that wait for their destructors count as kept, with all that they reach.
  enum class Waiting : std::uint8_t { kept, dead };
  /// In place of that, finds what is kept.
  void trace(Waiting waiting = Waiting::kept);
  /// Before trace(), passes only what threads and memory outside the heap hold.
  void for_each_root(RootVisit visit) const;

  [[nodiscard]] bool is_kept(const Slot& slot) const { return test(kept_, slot); }
  /// The position of a kept object in for_each_kept().
  [[nodiscard]] std::uint32_t number_of(const Slot& slot) const {
    const std::size_t word = word_of(slot.block, slot.index);
    return kept_before_[word] + static_cast<std::uint32_t>(std::popcount(kept_[word] & (bit_of(slot) - 1)));
  }
  template <class Visit>
  void for_each_kept(Visit visit) const {
    for_each_in(kept_, kAnyClass, visit);
  }

 private:
  /// A bit for each slot.
  using Bits = platform::ScopedVector<std::uint64_t>;

  static constexpr auto kAnyClass = [](const runtime::SlotClass& /*slot_class*/) { return true; };

  [[nodiscard]] std::size_t word_of(BlockIndex block, unsigned index) const {
    return first_word_[block < high_ ? block : block - high_ + low_count_] + index / 64;
  }
  static std::uint64_t bit_of(const Slot& slot) { return std::uint64_t{1} << slot.index % 64; }
  [[nodiscard]] bool test(const Bits& bits, const Slot& slot) const {
    return (bits[word_of(slot.block, slot.index)] & bit_of(slot)) != 0;
  }
  template <class Wanted, class Visit>
  void for_each_in(const Bits& bits, Wanted wanted, Visit visit) const {
    for (std::size_t position = 0; position + 1 < first_word_.size(); ++position) {
      if (first_word_[position] == first_word_[position + 1] || !wanted(runtime::class_of(blocks_[position]))) continue;
      const Slots slots = heap.slots_of(blocks_[position]);
      for (std::uint32_t word = first_word_[position], at = 0; word < first_word_[position + 1]; ++word, at += 64) {
        for (std::uint64_t rest = bits[word]; rest != 0; rest &= rest - 1)
          visit(slots[at + static_cast<unsigned>(std::countr_zero(rest))]);
      }
    }
  }

  void list_slots_in_use();
  /// Leaves in `unseen` what no root leads to, and in `undoomed` what no dead object with a destructor does either.
  void trace_from_roots(Bits& unseen, Bits& undoomed);
  void keep_anyway(Bits& unseen, const Slot& slot);
  // A trace clears the bits of the objects that it reaches.
  void mark(Bits& unseen, Address target);
  void scan(Range range, BlockDescriptor descriptor, Bits& unseen);
  void scan_unusual(Address start, Bits& unseen);
  void drain(Bits& unseen);

  const Pause& pause_;
  bool main_returned_;
  Waiting waiting_ = Waiting::kept;
  runtime::BlockList blocks_ = runtime::BlockList::all();
  BlockIndex low_count_ = heap.used(runtime::Half::scanned).end;
  BlockIndex high_ = heap.used(runtime::Half::pointer_free).begin;
  /// By position in `blocks_`, and one more.
  platform::ScopedVector<std::uint32_t> first_word_;
  Bits kept_, not_global_, orphans_;
  /// For each word of `kept_`.
  platform::ScopedVector<std::uint32_t> kept_before_;
  /// Where to go on scanning marked objects.
  platform::ScopedVector<Address> pending_;
};

}  // namespace gleaner::collectors
