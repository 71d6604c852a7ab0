// The finalizers that the client's program has registered, and the queue of those that are ready to run.
#pragma once

#include "libgc/client_trace.hpp"

namespace gleaner::libgc {

class Finalizers {
 public:
  /// Replaces the object's finalizer, or removes it if `run` is null, and gives the one before.
  Finalizer set(Address object, Finalizer finalizer, Order order);
  /// This needs no lock, and gives false only if the object has no finalizer.
  [[nodiscard]] bool may_concern(const Slot& slot) const { return filter_.may_hold(slot); }
  void forget(const Slot& slot) { entries_.erase(slot.address); }
  [[nodiscard]] TableEntry at(std::size_t index) const { return entries_.at(index); }

  /// Visits the finalizers' data, and the objects whose finalizers have yet to run.
  void for_each_root(Trace trace, FunctionRef<void(Address)> visit) const;
  /// Finds the dead objects whose finalizers may run, and marks them along with all that they reach.
  void find_dead(ClientTrace& tracing);
  /// Queues what find_dead() found. Call it once the world runs again, without the lock.
  void publish();

  bool take(Finalization& next);
  /// Queues every finalizer, and says whether there was any.
  bool queue_all();

 private:
  struct Entry {
    /// The object.
    Address key;
    Finalizer finalizer;
    Order order;
    std::uint32_t next = 0;

    [[nodiscard]] Address other() const { return Address::of(finalizer.data); }
  };

  void mark_in_order(ClientTrace& tracing);
  void take_dead(ClientTrace& tracing, bool of_unreachable_order);
  void publish_queue_length() const;

  Registry<Entry> entries_;
  KeyFilter filter_;
  /// A bit for each Order that was ever used, which saves passes over the table.
  unsigned orders_used_ = 0;
  /// Only the thread that collects uses this, between find_dead() and publish().
  platform::OwnVector<Finalization> found_;
  platform::OwnVector<Finalization> queue_;
  std::size_t queue_head_ = 0;
};

}  // namespace gleaner::libgc
