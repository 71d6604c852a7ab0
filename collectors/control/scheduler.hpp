// Connects the chosen collector to the program. It sets the thresholds at which allocators call in, asks the collector
// what to do when they have, and sees that what the collector starts is carried to its end.
//
// Callers hold the collector lock, unless a function says otherwise.
#pragma once

#include "collectors/collector.hpp"
#include "collectors/control/heap_collections.hpp"
#include "collectors/control/pause_gate.hpp"

namespace gleaner::collectors {

class Scheduler {
 public:
  /// Makes the collector and the policy's goals from the options and from what the program has allocated, if either has
  /// changed. `options_changed` says that the caller has changed the former.
  void configure(bool options_changed = false);
  /// Any thread may ask.
  [[nodiscard]] bool is_configured() const { return configured_; }

  /// The heap is about to grow by `upcoming` bytes. `background` says whether a thread will carry on what this starts.
  void on_growth(Bytes upcoming, bool background);
  /// The program has stopped allocating. Gives false if it cannot bear a pause now.
  bool on_idle();
  /// The program lends this thread for `length`. Gives true if no work is left.
  bool on_loan(Duration length);
  void on_fork_in_child();
  /// Collects the whole heap in one pause, and sweeps it. Gives false if the collection had to be skipped.
  bool collect_now(const FullRequest& request);
  /// Abandons a cycle, and finishes the sweep.
  void come_to_rest(const char* reason);

  /// Takes a step of a cycle, a sweep or what follows them, if the program can bear it. Gives has_work().
  bool work(const Limit& limit);
  /// Whether there is work that any thread may do now.
  [[nodiscard]] bool has_work();
  /// Whether compaction might free most of the heap.
  [[nodiscard]] static bool is_fragmented();

  /// How long an allocator should wait for the marker before it allocates `bytes`, while `threads` are waiting. It
  /// needs no lock.
  [[nodiscard]] Duration delay(Bytes bytes, unsigned threads) const;
  [[nodiscard]] unsigned waiting_threads() const { return waiting_threads_; }
  /// Sleeps for `longest`, or until the cycle has ended or needs an allocator. The caller holds no lock.
  void wait_for_marker(Duration longest);

  PauseGate& gate() { return gate_; }
  HeapCollections& collections() { return collections_; }

 private:
  [[nodiscard]] Goals make_goals() const;
  [[nodiscard]] HeapState state(Bytes upcoming = 0, Bytes upcoming_young = 0) const;
  [[nodiscard]] Cycle::Next next() const;
  [[nodiscard]] bool waits_for_loan() const;
  [[nodiscard]] bool awaits_allocator() const;
  [[nodiscard]] Bytes since_forced() const;
  [[nodiscard]] Bytes room_for_soft_targets() const;
  [[nodiscard]] Bytes room_until_collection(const HeapState& heap) const;
  /// Runs `pause` if the program can bear one now, and says whether it did.
  bool if_pause_is_bearable(FunctionRef<void()> pause);
  void take_step(const Limit& limit);
  void note(HeapCollections::Progress progress);
  /// Gives true if the sweep is finished.
  bool sweep(const Limit& limit);
  void finish_sweep();
  void force_collection();
  void set_triggers();
  /// Lets allocators wait for the marker while that helps, and wakes them once it does not.
  void tell_waiters();

  Policy policy_;
  HeapCollections collections_{policy_};
  PauseGate gate_;
  /// Each is made when it is first chosen.
  std::array<Collector*, 5> collectors_{};
  Collector* collector_ = nullptr;
  std::atomic<bool> configured_{false};
  bool has_movable_types_ = false;

  bool has_background_thread_ = false;
  bool forked_ = false;
  /// A cycle has failed, so a full collection is next.
  bool owes_full_collection_ = false;
  /// The program had a heap before its first collected object. A trace must fill the blacklist before that is placed.
  bool noise_unknown_ = false;
  /// The last checkpoint started a collection, and one of the whole heap is due as well.
  bool is_behind_ = false;
  /// The program could not bear a pause at the last checkpoint.
  bool was_put_off_ = false;
  /// If so, the next checkpoint comes at this many bytes in use.
  Bytes look_in_at_ = 0;
  /// Soft references are not cleared again until the heap's blocks have come to this.
  Bytes soft_retry_at_ = 0;
  /// For the option `collect_every`: the number of collections, and the bytes that had been allocated at the last.
  unsigned forced_count_ = 0;
  Bytes allocated_at_force_ = 0;

  /// The length of the program's latest loan of time, when it ended, and what had been allocated then.
  Duration loan_length_{};
  Instant last_loan_;
  Bytes allocated_at_loan_ = 0;
  bool is_in_loan_ = false;

  /// delay() reads these without the lock. A mix of old and new values gives one wrong delay, which is still bounded.
  runtime::Relaxed<bool> outrun_;
  runtime::Relaxed<Bytes> pacing_start_, pacing_ramp_ = 1;
  runtime::Relaxed<Duration> cycle_length_, longest_wait_, full_pause_;
  /// This is 1 while a wait lets a cycle get ahead. It is written under the lock, and releases the triggers to the
  /// allocator that it wakes.
  platform::Futex marker_has_work_{0};
  /// The number of allocators in wait_for_marker().
  runtime::Relaxed<unsigned> waiting_threads_;
};

/// The one instance, which with_collector_lock() guards.
extern constinit Scheduler scheduler;

}  // namespace gleaner::collectors
