// Dead objects that the client must see before they go: those of a kind with a disclaim procedure, and leaks.
//
// The program's code may take any lock, so it does not run in the pause. These objects are marked instead, and survive
// the sweep. The client gets them when the collection has ended, still under the allocation lock, and frees them.
#pragma once

#include "libgc/client_trace.hpp"

namespace gleaner::libgc {

class Disposal {
 public:
  void disclaim_kind(Kind kind, bool marks_children);
  /// This needs no lock.
  [[nodiscard]] bool disclaims(Kind kind) const;
  /// The object is a leak if it dies before forget() is called for it.
  void watch_for_leak(Address object) { watched_.insert({object}); }
  void forget(const Slot& slot) { watched_.erase(slot.address); }

  /// Marks what dead objects point at, for the kinds that have asked for that.
  void mark_children(ClientTrace& tracing) const;
  /// Lists the dead objects and marks them.
  void find_dead(ClientTrace& tracing);
  /// These stay roots, since another pause may come before hand_over().
  [[nodiscard]] std::span<const Address> waiting() const { return waiting_.span(); }
  /// Call it with the allocation lock, and with no other.
  void hand_over();

 private:
  /// A bit for each kind.
  Relaxed<std::uint64_t> disclaimed_kinds_;
  std::uint64_t kinds_that_mark_children_ = 0;
  Registry<ObjectEntry> watched_;
  /// The allocation lock guards this.
  platform::OwnVector<Address> waiting_;
};

}  // namespace gleaner::libgc
