// Runs the collections that a collector orders on the real heap, and carries on what they leave to do: a cycle's steps,
// the sweep, G1's remembered sets and the chores. Callers hold the collector lock.
#pragma once

#include "collectors/collections/incremental_cycle.hpp"
#include "collectors/collections/snapshot_cycle.hpp"
#include "collectors/collections/young.hpp"
#include "collectors/control/chores.hpp"
#include "collectors/control/root_watch.hpp"

namespace gleaner::collectors {

class HeapCollections final : public Collections {
 public:
  constexpr explicit HeapCollections(Policy& policy) : policy_(policy) {}

  void young(const YoungRequest& request) override;
  void mixed(const YoungRequest& request, Duration budget) override;
  void full(const char* name, Workers workers, const FullRequest& request) override;
  bool start_cycle(Mode mode, const CycleRequest& request) override;
  void choose_candidates() override { region_step_ = RegionStep::choose; }

  /// Finds out whether the roots have become too large for a pause. Call it before choosing a collection.
  void look_at_roots();
  /// The heap as it will be once `upcoming` more bytes have been allocated, of which `upcoming_young` go to eden.
  [[nodiscard]] HeapState state(Bytes upcoming = 0, Bytes upcoming_young = 0) const;

  /// What a call of work() or sweep() has brought about.
  enum class Progress : std::uint8_t { some, cycle_ended, cycle_failed };
  [[nodiscard]] bool has_work() const;
  [[nodiscard]] Cycle::Next next() const;
  /// Whether the next step only protects pages, or lifts their protection.
  [[nodiscard]] bool changes_protection() const;
  /// Takes one step of the most urgent work. `allocators_wait` is for Cycle::step().
  Progress work(const Limit& limit, bool allocators_wait);
  Progress sweep(const Limit& limit);
  void abandon_cycle(const char* reason);
  /// Does at once the chores that would otherwise cost the program faults, and drops the others that could wait.
  void finish_urgent_chores();
  /// Starts to count allocation and time anew, as if there had just been a collection.
  void restart_counts();

  [[nodiscard]] Cycle* cycle() const { return cycle_; }
  [[nodiscard]] bool is_sweeping() const { return whole_heap_.sweeping; }
  [[nodiscard]] const WholeSample& last_whole_heap() const { return whole_heap_.sample; }
  /// After a collection that had to be skipped, the bytes in use must come to this before the next try.
  [[nodiscard]] Bytes retry_at() const { return retry_at_; }
  [[nodiscard]] Bytes allocated_since_collection() const;
  /// The size of the heap's blocks now, or at the last trace of the whole heap if that was more.
  [[nodiscard]] Bytes recent_blocks() const;

  /// These two need no lock.
  void note_wait(Duration length) { whole_heap_.waited = Duration(whole_heap_.waited) + length; }
  void add_external_bytes(std::ptrdiff_t change);

  /// While the program is quiet, a collection keeps no spare memory.
  bool is_idle = false;

 private:
  enum class RegionStep : std::uint8_t { none, choose, build_sets };

  void run_young(FunctionRef<bool()> collect);
  [[nodiscard]] bool protects_for_young() const;
  void abandon_regions();
  void work_on_regions(const Limit& limit);
  void note_collection(bool happened);
  void note_whole_heap_trace();
  void note_peak();
  [[nodiscard]] Bytes spare_to_keep() const;
  void plan_chores();
  void judge_roots();
  static Bytes memory_outside_heap();

  Policy& policy_;
  YoungCollection young_{policy_};
  WholeHeap whole_heap_{policy_};
  IncrementalCycle incremental_{whole_heap_};
  SnapshotCycle snapshot_{whole_heap_};
  /// The cycle that is marking, if any.
  Cycle* cycle_ = nullptr;
  Regions regions_;
  RegionStep region_step_ = RegionStep::none;
  Chores chores_;
  RootWatch root_watch_{memory_outside_heap};
  /// What the roots call for, if it can be had here.
  RootWatch::Need roots_need_ = RootWatch::Need::nothing;

  // These are as of the last collection.
  Instant last_collection_;
  Bytes used_after_ = 0, allocated_after_ = 0;
  /// What it left for destructors if it was a young one, and the ledger's `released_since_trace`.
  Bytes young_doomed_ = 0, released_before_ = 0;
  Bytes retry_at_ = 0;

  // These are as of the last trace of the whole heap.
  Bytes allocated_after_whole_ = 0, blocks_at_trace_ = 0;
  /// The most that the heap's blocks have come to. It fades by half in about a second.
  Bytes recent_peak_ = 0;
  Instant recent_peak_at_;
  /// By how much the memory that the collector cannot see has grown since. Any thread changes it.
  runtime::Relaxed<Bytes> external_growth_;
};

}  // namespace gleaner::collectors
