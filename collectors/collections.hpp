// What a collector can see of the heap, and the collections that it can order.
//
// The five collectors know the heap only through this file. control/heap_collections.hpp runs the collections on the
// real heap, and tests put a model in its place.
#pragma once

#include <cstdint>

#include "collectors/policy/goals.hpp"

namespace gleaner::collectors {

/// How far G1 has come with the old regions that it means to evacuate.
enum class Candidates : std::uint8_t {
  none,
  /// They are chosen, and a concurrent pass is listing the pointers into them.
  awaiting_remembered_sets,
  ready,
};

/// The heap at one moment, as plain values.
struct HeapState {
  /// The bytes in use, with the allocation that is about to happen, and without those that only await destructors.
  Bytes occupancy = 0;
  /// The bytes that have been allocated since the last collection of any kind, with the allocation that is about to
  /// happen unless it is so large that it starts old.
  Bytes eden_used = 0;
  Bytes allocated_since_whole_heap = 0;

  /// False during a snapshot, in the late phases of any cycle, and while the policy has given up generations.
  bool young_is_possible = false;
  /// False if no thread could carry a cycle on, or if something in the program needs the world to stay stopped.
  bool cycle_is_possible = false;
  bool cycle_is_marking = false;
  /// The mode of the cycle that is marking.
  Mode mode = Mode::pause;
  /// A pause would take long over the roots alone, and a cycle would read them beside the program.
  bool has_vast_roots = false;
  /// Some type has declared its pointer fields, and nothing in the program forbids moving its objects.
  bool may_move = false;
  Candidates candidates = Candidates::none;
};

/// Whether a pause is the work of one thread, or is shared among all workers.
enum class Workers : std::uint8_t { one, all };

/// In each request, `name` and `cause` are for the log.
struct YoungRequest {
  const char* name;
  const char* cause;
  Workers workers;
  /// Adds G1's count of regions and its predicted pause to the log.
  bool logs_regions = false;
};

struct FullRequest {
  const char* cause;
  /// Moves the objects of sparse blocks into the holes of others, as far as they may move.
  bool compact = false;
  /// Treats soft references as weak ones.
  bool clear_soft = false;
};

struct CycleRequest {
  const char* name;
  const char* cause;
  /// What the log calls the pause that ends marking.
  const char* last_pause_name;
};

class Collections {
 public:
  /// Collects the young objects in one pause: see collections/young.hpp.
  virtual void young(const YoungRequest& request) = 0;
  /// Collects the young objects, and evacuates as many candidate regions as let the whole pause fit in `budget`: see
  /// collections/mixed.hpp.
  virtual void mixed(const YoungRequest& request, Duration budget) = 0;
  /// Marks the whole heap in one pause: see collections/full.hpp. A cycle that is under way is abandoned first.
  virtual void full(const char* name, Workers workers, const FullRequest& request) = 0;
  /// Starts to mark the whole heap beside the program. Gives false if this kind of cycle cannot run here.
  virtual bool start_cycle(Mode mode, const CycleRequest& request) = 0;
  /// Has the background thread choose the old regions that are worth evacuating, and build their remembered sets: see
  /// phases/regions.hpp.
  virtual void choose_candidates() = 0;

 protected:
  ~Collections() = default;
};

}  // namespace gleaner::collectors
