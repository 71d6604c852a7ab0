// The small objects that one thread has given to GC_free, for its next allocations.
//
// The runtime is not told. The lists are disguised, so the next collection finds their objects dead, and a list is good
// only while the count of collections stands. An object is in a register, and so alive, before that count is read.
#pragma once

#include "compat/layer.hpp"

namespace gleaner::libgc {

class FreeLists {
 public:
  /// False if the object is on a list already.
  [[nodiscard]] bool push(Object object) {
    const std::uint64_t now = collections_while_holding(object.start);
    if (now != collections_) forget(now);
    Word* words = object.start.as<Word>();
    if (words[1] == seal(object.start)) return false;
    // A stale pointer to it must not keep what it pointed at.
    if (object.kind == Kind::scanned && object.size > detail::smallest_slot)
      std::memset(words + 2, 0, object.size - detail::smallest_slot);
    Word& head = head_of(object.kind, detail::class_above[(object.size - 1) / detail::smallest_slot]);
    words[0] = std::exchange(head, -object.start.value());
    words[1] = seal(object.start);
    freed_ += object.size;
    return true;
  }

  /// Null if there is none. A scanned object comes zeroed.
  [[gnu::always_inline]] void* pop(Kind kind, unsigned size_class) {
    Word& head = head_of(kind, size_class);
    if (head == 0) return nullptr;
    Address object(-head);
    const std::uint64_t now = collections_while_holding(object);
    if (now != collections_) [[unlikely]] {
      forget(now);
      return nullptr;
    }
    Word* words = object.as<Word>();
    head = std::exchange(words[0], 0);
    words[1] = 0;
    reused_ += detail::slot_sizes[size_class];
    return words;
  }

  [[nodiscard]] Bytes uncounted() const { return freed_; }
  void flush_counts() { count_by_hand(std::exchange(freed_, 0), std::exchange(reused_, 0)); }

 private:
  [[gnu::always_inline]] static std::uint64_t collections_while_holding(Address& object) {
    Word held = object.value();
    asm volatile("" : "+r"(held) : : "memory");  // From here on the compiler cannot go back to the disguise.
    object = Address(held);
    return runtime_link.collections.load(std::memory_order_relaxed);
  }

  void forget(std::uint64_t now) {
    heads_ = {};
    collections_ = now;
  }

  Word& head_of(Kind kind, unsigned size_class) { return heads_[static_cast<unsigned>(kind)][size_class]; }
  /// No program stores this by chance, and it never looks like a pointer.
  [[nodiscard]] Word seal(Address object) const { return ~object.value() ^ (collections_ + 0x9d3) << 48; }

  std::uint64_t collections_;
  Bytes freed_, reused_;
  /// Negated addresses, as are the links in the objects.
  std::array<std::array<Word, detail::size_classes>, 2> heads_;
};

}  // namespace gleaner::libgc
