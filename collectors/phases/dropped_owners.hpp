// Finds the dead objects whose containers are still in use.
//
// The optimiser may drop the last pointer to an object while a loop runs over one of its members. So a destructor is
// put off if a thread points into a malloc block that no other dead object reaches. Such blocks are watched while the
// dead are traced, which tells which groups of dead objects lead to them. If just one does, its objects are traced
// again one by one, to find the owner.
#pragma once

#include "collectors/phases/pause.hpp"

namespace gleaner::collectors {

class DroppedOwners {
 public:
  constexpr explicit DroppedOwners(Trace trace) : trace_(trace) {}

  /// In the pause in which marking from the roots ended: watches the blocks that threads point into.
  void watch(const Pause& pause);
  /// A DeadTrace::Report.
  void note_group(Address group, std::span<const Address> targets);
  /// Once the dead have been traced: ends the watch, and prepares search().
  void end_watch();
  /// False if the job's limit came first. Call it again then.
  bool search(const Marker::Job& job);
  /// Marks the owners that the search has found.
  void mark(Tracer& tracer) const;

 private:
  /// A malloc block that a stack or a register points into.
  struct Held {
    Slot block;
    Address group{};
    Address owner{};
    /// Several dead objects reach it, so it belongs to none.
    bool shared = false;
  };

  Held* find_held(Address target);
  void unwatch(const Held& held) const;
  void visit(Address where, Address target, Range source);

  Trace trace_;
  /// Sorted by address. While the dead are traced, its entries are under `lock_`.
  platform::OwnVector<Held> held_;
  platform::Lock lock_;
  /// The dead objects that are yet to be searched from, the one that is being, and what it has led to.
  platform::OwnVector<Address> suspects_;
  Address suspect_;
  platform::OwnVector<Address> pending_;
  /// The search takes the doomed bit off what it has visited, and puts it back at its end.
  platform::OwnVector<SlotState*> visited_;
};

}  // namespace gleaner::collectors
