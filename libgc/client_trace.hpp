// The part of a trace that only the client can do: objects of custom kinds, roots that the program pushes, and mark
// bits that it sets by hand.
//
// The marker takes objects of custom kinds for pointer-free, so the other kinds lose no speed. Once it has finished,
// the thread that stopped the world hands each marked object of a custom kind to the client. The marker traces what
// that finds, and reports the custom objects that it meets, until neither has work left. So the program's mark
// procedures run on one of its own threads, one at a time, and only while the world is stopped.
//
// Nothing tracks writes to custom objects, and a mark procedure may read any memory. So every marked one is visited at
// the end of every trace. That includes all old ones in a young trace, and those that a cycle marked concurrently.
#pragma once

#include "collectors/phases/marker.hpp"
#include "libgc/registry.hpp"

namespace gleaner::libgc {

/// Only the holder of the allocation lock uses it.
class ClientTrace {
 public:
  /// Call it in the pause, once the marker has traced the roots. It traces all that the client can add to them.
  void begin(collectors::Marker& marker, unsigned workers);
  /// Calls `seed`, which calls mark() and the like, and traces all that follows from that.
  void run(FunctionRef<void()> seed);
  /// What is marked from now on is garbage that waits for a finalizer or a disclaim procedure.
  void start_reviving() { procedural_before_reviving_ = procedural_visits_; }
  void end();

  [[nodiscard]] Trace trace() const { return marker_->trace(); }
  /// Outside run(), the next two keep their arguments for the next trace.
  void mark(Address target);
  void scan(Range range);
  /// Marks what the object points at, but not the object. With `ignores_self`, its pointers to itself do not count.
  void mark_children(const Slot& slot, bool ignores_self);
  /// Gives false if mark_children() would certainly mark nothing.
  [[nodiscard]] bool may_have_unmarked_children(const Slot& slot) const;

  /// During a trace this tells of that trace. Otherwise it says whether the object has survived a collection.
  [[nodiscard]] bool is_marked(Object object);
  /// A bit that is set just before or during a trace keeps the object, but not what it points at. Clearing a bit never
  /// frees an object that the trace has reached.
  void set_marked(Object object, bool marked);
  void forget_mark_bits();

  /// A finalizer may have freed what a mark procedure reads, and a young trace would visit that dead object again.
  [[nodiscard]] bool allows_young() const { return !has_revived_procedural_; }
  /// So would a cycle's last pause, if the cycle marked the object before its finalizer had ended.
  [[nodiscard]] bool allows_cycle() const;
  /// The evacuator cannot pin what only the client finds.
  [[nodiscard]] bool allows_moving() const { return !client.has_custom_kinds() && !has_scanned_heap_; }
  /// With this many custom objects, a cycle's last pause would do most of the marking again.
  [[nodiscard]] bool is_long() const { return visits_ > 100'000; }

 private:
  /// Up to 64 objects of one block.
  struct Group {
    BlockIndex block;
    unsigned first;
    std::uint64_t slots;
  };
  struct MarkBit {
    Address key;
    bool marked;
    std::uint32_t next = 0;
  };

  void list_marked_custom_objects(platform::OwnVector<Group>& groups);
  void visit(const Slot& slot);
  void visit_pending();
  void apply_mark_bits();

  /// These are null outside begin() and end(), and outside a call of the client's from run().
  collectors::Marker* marker_ = nullptr;
  collectors::Tracer* tracer_ = nullptr;
  unsigned workers_ = 1;
  /// Custom objects that are marked and not yet visited.
  platform::OwnVector<Address> pending_;
  /// Blocks of custom kinds that have BlockDescriptor::kAttached only so that the marker reports their objects.
  platform::OwnVector<BlockIndex> flagged_;
  /// mark() skips pointers into this range.
  Range ignored_;

  platform::OwnVector<Address> early_targets_;
  platform::OwnVector<Range> early_ranges_;
  AddressTable<MarkBit> mark_bits_;
  bool has_new_mark_bits_ = false;

  std::size_t visits_ = 0, procedural_visits_ = 0, procedural_before_reviving_ = 0;
  /// The collector's other threads read these under the collector lock, which the writer holds too.
  bool has_revived_procedural_ = false, has_revived_in_cycle_ = false, has_scanned_heap_ = false;
};

}  // namespace gleaner::libgc
