// What a guest's program has registered: finalizers, disappearing links, objects to keep, and roots.
// Callers hold `tables_lock` or have stopped the world.
#pragma once

#include "libgc/client.hpp"
#include "platform/function_ref.hpp"
#include "runtime/base/address_table.hpp"
#include "runtime/roots/roots.hpp"

namespace gleaner::libgc {

/// Entries that name only old objects are kept apart, so that a young pause passes them by. Besides its `key`, an entry
/// names one `other()` address.
template <class Entry>
class Registry {
 public:
  [[nodiscard]] Entry* find(Address key) const {
    Entry* entry = recent_.find(key);
    return entry != nullptr ? entry : old_.find(key);
  }
  /// Gives whether it replaced one.
  bool put(const Entry& entry) {
    const bool replaced = erase(entry.key);
    recent_.insert(entry);
    return replaced;
  }
  bool erase(Address key) { return recent_.erase(key) || old_.erase(key); }
  [[nodiscard]] std::size_t size() const { return recent_.entries().size() + old_.entries().size(); }

  /// The entries that the trace may concern.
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
  /// At the end of a trace. Whatever survives a whole-heap one is old.
  void age(Trace trace) {
    const auto is_young = [](Address address) {
      const Slot slot = heap.find(address);
      return slot && slot_state::kIsYoung.matches(*slot.state);
    };
    recent_.erase_if([&](const Entry& entry) {
      if (trace == Trace::young && (is_young(entry.key) || is_young(entry.other()))) return false;
      old_.insert(entry);
      return true;
    });
  }

 private:
  AddressTable<Entry> recent_, old_;
};

struct FinalizerEntry {
  /// The object.
  Address key;
  Finalizer finalizer;
  Order order;
  std::uint32_t next = 0;

  [[nodiscard]] Address other() const { return Address::of(finalizer.data); }
};

struct LinkEntry {
  /// The word to clear.
  Address key;
  Address target;
  /// The word lies in memory that we scan, and that the program believes nobody does.
  bool unscanned;
  std::uint32_t next = 0;

  [[nodiscard]] Address other() const { return target; }
};

struct KeptEntry {
  Address key;
  std::uint32_t next = 0;

  [[nodiscard]] Address other() const { return key; }
};

extern constinit Registry<FinalizerEntry> finalizers;
/// By LinkKind.
extern constinit std::array<Registry<LinkEntry>, 2> links;
/// The uncollectable objects that are pointer-free.
extern constinit Registry<KeptEntry> kept;

void add_finalizer(const FinalizerEntry& entry);
/// Gives whether it replaced one. `entry.unscanned` is the guest's opinion, which this refines.
bool add_link(LinkKind kind, LinkEntry entry);
/// Needs no lock. False only if the object has no finalizer and holds no link.
bool may_have_entries(const Slot& slot);
void forget_entries(const Slot& slot);
/// In a pause, at the end of a trace.
void age_tables(Trace trace);

/// The queue is a root.
void queue_finalization(const FinalizerEntry& entry);
bool take_finalization(Finalization& next);

void add_roots(Range range);
void remove_roots(Range range);
void exclude_roots(Range range);
void clear_exclusions();

/// In a pause, once all other roots are listed: adds the guest's, and takes out what it has excluded.
void amend_roots(RootScope scope, platform::OwnVector<Root>& roots);

}  // namespace gleaner::libgc
