// Young collections. They need the collector lock and a finished sweep.
//
// The roots are the program's, and the old objects on pages whose young card is set. The card stays set, or is set,
// wherever an object that will be old points at one that stays young, since no write would report such a pointer.
//
// Without write tracking every card is set, which is called a rescan. It reads the old objects in address order and
// drops the pointers to old blocks at once, so it is several times faster than marking them.
#pragma once

#include "collectors/collections.hpp"
#include "collectors/phases/regions.hpp"
#include "collectors/phases/unreached.hpp"
#include "collectors/policy/policy.hpp"
#include "collectors/policy/predictor.hpp"

namespace gleaner::collectors {

class YoungCollection {
 public:
  constexpr explicit YoungCollection(Policy& policy) : policy_(policy) {}

  /// Gives false if there was no collection: the world could not be stopped, or the policy has given up generations.
  bool run(const YoungRequest& request, Regions& regions, Instant last_collection, bool during_cycle);

  // The steps of run(), in their order. A mixed pause takes them too.

  /// Starts the record, before the pause.
  Event& begin(EventKind kind, const YoungRequest& request);
  /// Lists the written pages and the young blocks. If it cannot, it ends the pause, logs why, and gives false.
  bool find_roots(Pause& pause);
  /// Marks the young objects that are reachable, and decides about those that are not.
  void mark(const Pause& pause);
  /// Adds the pointers on written pages to the remembered sets of G1's candidates.
  void update_remembered_sets(Regions& regions);
  /// Moves the young survivors and the objects of `old`, as far as they may move.
  void evacuate(const Pause& pause, const CollectionSet& old);
  void log_regions();
  /// Frees the dead, ages the survivors, and ends the pause.
  void sweep(Pause& pause, bool during_cycle);
  /// Writes the record. `evacuating` is the part of a mixed pause that Regions predicts, young survivors included.
  void finish(Duration evacuating);

  void set_orphaned_bytes(Bytes size) { unreached_.set_orphaned_bytes(size); }
  /// The length of the next pause, without any old regions.
  [[nodiscard]] Duration predict_pause() const { return pause_length_.predict(1); }

 private:
  const char* find_written_pages();
  void flag_large_tails(std::uint8_t flag) const;

  Policy& policy_;
  Marker marker_{Trace::young};
  Unreached unreached_{marker_, Trace::young};
  Predictor pause_length_{std::chrono::milliseconds(1)};
  /// How many destructors had run at the last young collection.
  std::uint64_t destructors_finished_ = 0;

  // The rest belongs to the collection that is under way.
  Event event_;
  YoungSample sample_{};
  unsigned workers_ = 1;
  Duration process_time_before_{};
  platform::OwnVector<Pages> dirty_;
  platform::OwnVector<BlockIndex> young_blocks_;
};

/// Lists the blocks that may hold young or cached slots. The world is stopped.
void list_young_blocks(platform::OwnVector<BlockIndex>& blocks);
/// Lets young pauses skip the unwritten parts of large root areas. It runs in a pause after a collection, and never
/// during a cycle.
void protect_large_roots();

}  // namespace gleaner::collectors
