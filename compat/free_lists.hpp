// The small objects that one thread has given to GC_free, for its next allocations.
//
// The runtime is not told. The lists hold hidden pointers, so the next collection finds their collectable objects dead,
// and such a list is good only while the count of collections stands. An object is in a register, and so alive, before
// that count is read. Uncollectable objects wait for as long as the thread lives, so there is a limit on those.
#pragma once

#include <span>

#include "compat/layer.hpp"

namespace gleaner::libgc {

/// It starts as zeroed memory.
class FreeLists {
 public:
  enum class Pushed : std::uint8_t { yes, already, no_room };

  [[nodiscard]] Pushed push(Object object) {
    const std::uint64_t now = collections_while_holding(object.start);
    if (now != collections_) forget(now);
    Word* words = object.start.as<Word>();
    if (words[1] == seal(object.kind, object.start)) return Pushed::already;
    if (object.kind == Kind::uncollectable) {
      if (uncollectable_held_ + object.size > kMostUncollectable) return Pushed::no_room;
      uncollectable_held_ += object.size;
      uncollectable_change_ -= object.size;
    }
    // A stale pointer to it must not keep what it pointed at.
    if (object.kind != Kind::pointer_free && object.size > detail::smallest_slot)
      std::memset(words + 2, 0, object.size - detail::smallest_slot);
    link(object.kind, detail::class_above[(object.size - 1) / detail::smallest_slot], object.start);
    freed_ += object.size;
    if (freed_ >= 64_KiB) flush_counts();
    return Pushed::yes;
  }

  /// Gives null if there is none. A scanned object comes zeroed.
  [[gnu::always_inline]] void* pop(Kind kind, unsigned size_class) {
    Word& head = head_of(kind, size_class);
    if (head == 0) return nullptr;
    Address object(-head);
    const std::uint64_t now = collections_while_holding(object);
    if (now != collections_) [[unlikely]] {
      forget(now);
      return nullptr;
    }
    reused_ += detail::slot_sizes[size_class];
    return unlink(head, object);
  }

  void* pop_uncollectable(unsigned size_class) {
    Word& head = head_of(Kind::uncollectable, size_class);
    if (head == 0) return nullptr;
    const Bytes size = detail::slot_sizes[size_class];
    uncollectable_held_ -= size;
    uncollectable_change_ += size;
    const Bytes counted = std::min(size, stocked_);
    stocked_ -= counted;
    reused_ += size - counted;
    return unlink(head, Address(-head));
  }

  /// Takes several new ones of more than `bytes`, for the price of one lock.
  void stock_uncollectables(Bytes bytes) {
    const unsigned size_class = detail::class_above[bytes / detail::smallest_slot];
    const Bytes size = detail::slot_sizes[size_class];
    std::array<Address, 32> objects;
    const unsigned count = abi::gleaner_libgc_allocate_uncollectables(
        bytes, objects.data(), static_cast<unsigned>(std::min(objects.size(), 2_KiB / size)));
    for (const Address object : std::span(objects).first(count)) link(Kind::uncollectable, size_class, object);
    uncollectable_held_ += count * size;
    stocked_ += count * size;
    flush_counts();
  }

  /// The caller holds the allocation lock, so no collection ends the list meanwhile.
  template <class Visit>
  void for_each(Kind kind, unsigned size_class, Visit visit) {
    if (connection.collections != collections_) forget(connection.collections);
    for (Word next = head_of(kind, size_class); next != 0; next = Address(-next).load()) visit(Address(-next));
  }

  void flush_counts() {
    count_by_hand(std::exchange(freed_, 0), std::exchange(reused_, 0), std::exchange(uncollectable_change_, 0));
  }

  void close() {
    for (Word& head : heads_[static_cast<unsigned>(Kind::uncollectable)]) {
      while (head != 0) detail::gleaner_free(unlink(head, Address(-head)));
    }
    flush_counts();
  }

 private:
  static constexpr Bytes kMostUncollectable = 256_KiB;

  [[gnu::always_inline]] static std::uint64_t collections_while_holding(Address& object) {
    Word held = object.value();
    asm volatile("" : "+r"(held) : : "memory");  // From here on the compiler cannot go back to the hidden form.
    object = Address(held);
    return connection.collections.load(std::memory_order_relaxed);
  }

  void forget(std::uint64_t now) {
    for (const Kind kind : {Kind::pointer_free, Kind::scanned}) heads_[static_cast<unsigned>(kind)] = {};
    collections_ = now;
  }

  void link(Kind kind, unsigned size_class, Address object) {
    Word* words = object.as<Word>();
    words[1] = seal(kind, object);
    words[0] = std::exchange(head_of(kind, size_class), -object.value());
  }

  static void* unlink(Word& head, Address object) {
    Word* words = object.as<Word>();
    head = std::exchange(words[0], 0);
    words[1] = 0;
    return words;
  }

  Word& head_of(Kind kind, unsigned size_class) { return heads_[static_cast<unsigned>(kind)][size_class]; }
  /// Marks an object as being on a list. No program stores this by chance, and it never looks like a pointer.
  [[nodiscard]] Word seal(Kind kind, Address object) const {
    return ~object.value() ^ (0x9d3 + (kind == Kind::uncollectable ? 0 : collections_ % 0x8000)) << 48;
  }

  std::uint64_t collections_;
  /// These have yet to be passed to count_by_hand().
  Bytes freed_, reused_, uncollectable_change_;
  /// The uncollectable bytes on the lists, and those among them that the runtime has counted as allocated.
  Bytes uncollectable_held_, stocked_;
  /// There is a row for each Kind. The heads are negated addresses, and so are the links in the objects.
  std::array<std::array<Word, detail::size_classes>, 3> heads_;
};

}  // namespace gleaner::libgc
