// The tables in which the client's program registers things about its objects. Their users hold `tables_lock` or have
// stopped the world, unless a comment says otherwise.
#pragma once

#include "libgc/client.hpp"
#include "runtime/base/address_table.hpp"

namespace gleaner::libgc {

/// Whether `address` lies in an object whose state matches.
inline bool matches(platform::BytePattern pattern, Address address) {
  const Slot slot = heap.find(address);
  return slot && pattern.matches(*slot.state);
}

/// Whether the slot holds an object that the program has not freed. During concurrent marking, a free only makes a
/// small object spent, and its slot stays in use until no trace reaches it.
inline bool is_allocated(const Slot& slot) { return slot.in_use() && !slot.is_spent(); }

inline bool was_freed(Address address) { return heap.contains(address) && !is_allocated(heap.find(address)); }

/// Whether a weak reference to `target` must be cleared, now that `trace` has got this far.
inline bool is_lost(Address target, Trace trace) {
  const Slot slot = heap.find(target);
  return is_allocated(slot) ? unreached_by(trace).matches(*slot.state) : heap.contains(target);
}

/// A table that keeps the entries which name only old objects apart, so that a young pause passes them by. Besides its
/// `key`, an entry names one `other()` address.
template <class Entry>
class Registry {
 public:
  [[nodiscard]] Entry* find(Address key) const {
    Entry* entry = recent_.find(key);
    return entry != nullptr ? entry : old_.find(key);
  }
  /// No entry may have its key yet.
  void insert(const Entry& entry) { recent_.insert(entry); }
  bool erase(Address key) { return recent_.erase(key) || old_.erase(key); }
  [[nodiscard]] std::size_t size() const { return recent_.entries().size() + old_.entries().size(); }
  [[nodiscard]] TableEntry at(std::size_t index) const {
    if (index >= size()) return {};
    const std::size_t old = old_.entries().size();
    const Entry& entry = index < old ? old_.entries()[index] : recent_.entries()[index - old];
    return {entry.key, entry.other()};
  }

  /// Visits the entries that the trace may concern.
  template <class Visit>
  void for_each(Trace trace, Visit visit) const {
    if (trace == Trace::whole) std::for_each(old_.entries().begin(), old_.entries().end(), visit);
    std::for_each(recent_.entries().begin(), recent_.entries().end(), visit);
  }
  template <class Predicate>
  void erase_if(Trace trace, Predicate goes) {
    if (trace == Trace::whole) old_.erase_if(goes);
    recent_.erase_if(goes);
  }
  /// Call it at the end of a trace. Whatever survives a whole-heap trace is old.
  void age(Trace trace) {
    recent_.erase_if([&](const Entry& entry) {
      if (trace == Trace::young &&
          (matches(slot_state::kIsYoung, entry.key) || matches(slot_state::kIsYoung, entry.other()))) {
        return false;
      }
      old_.insert(entry);
      return true;
    });
  }

 private:
  AddressTable<Entry> recent_, old_;
};

/// An entry for a Registry that is only a set of objects.
struct ObjectEntry {
  Address key;
  std::uint32_t next = 0;

  [[nodiscard]] Address other() const { return key; }
};

/// Tells, without the lock, whether a Registry may have a key in an object. That spares most explicit frees the lock.
/// Flags are set under the lock, and cleared only in pauses.
class KeyFilter {
 public:
  [[nodiscard]] bool may_hold(const Slot& slot) const { return flags_[slot.block % flags_.size()]; }
  void add(Address key) {
    if (heap.contains(key)) flags_[heap.slots_of(heap.block_at(key)).block % flags_.size()] = true;
  }
  void clear() {
    for (Relaxed<bool>& flag : flags_) {
      if (flag) flag = false;
    }
  }

 private:
  std::array<Relaxed<bool>, 8192> flags_{};
};

}  // namespace gleaner::libgc
