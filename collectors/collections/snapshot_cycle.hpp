// Concurrent marking of a forked snapshot. It needs no write tracking, and no second look at the roots.
//
//   survey     Checks that a snapshot is safe: see snapshot_coverage.hpp.
//   snapshot   Pause: lists the roots and forks. From here on, new objects start marked.
//   mark       The child traces its copy as a full collection would: see snapshot_child.hpp. The kernel copies each
//   page
//              that the program writes meanwhile.
//   hand-over  Pause: starts the sweep, which takes its marks from the child's tables: see snapshot_marks.hpp.
//
// The invariant: the program can reach only objects that are new, or that were reachable in the snapshot. So what the
// child finds dead is still dead, however the program has moved its pointers since.
//
// A weak reference is the one way around that, since it can revive an object that was unreachable at the fork. So each
// object that one gives out is sent to the child, which traces it in the snapshot, where its fields are as they were.
// The hand-over waits until the child has traced them all. From then on, weak references to dead objects read as null.
//
// The marks are found by address, so nothing may move during the cycle, and there are no young collections.
#pragma once

#include "collectors/collections/cycle.hpp"
#include "collectors/collections/snapshot_coverage.hpp"
#include "collectors/collections/snapshot_marks.hpp"
#include "collectors/collections/snapshot_room.hpp"
#include "platform/memory_headroom.hpp"
#include "platform/process_copy.hpp"

namespace gleaner::collectors {

class SnapshotCycle final : public Cycle {
 public:
  constexpr explicit SnapshotCycle(WholeHeap& whole_heap) : whole_heap_(whole_heap) {}

  const char* obstacle() override;
  void start(const CycleRequest& request) override;
  Outcome step(const Limit& limit, bool allocators_wait) override;
  bool keep_watch() override;
  bool abandon() override;
  bool survives_fork() override { return step_ <= Step::snapshot; }
  [[nodiscard]] bool has_leftovers() const override { return step_ == Step::idle && marks_.is_mapped(); }
  void tidy_up() override;

  [[nodiscard]] Next next() const override;
  /// The child dies with the thread that forks it.
  [[nodiscard]] bool needs_lasting_thread() const override { return step_ == Step::snapshot; }
  [[nodiscard]] bool allows_young() const override { return false; }

 private:
  enum class Step : std::uint8_t { idle, survey, snapshot, mark, hand_over };

  // Each of these five gives null, or why the cycle has failed.
  const char* survey();
  const char* take_snapshot();
  const char* await_marks(const Limit& limit);
  const char* hand_over();
  const char* check_child();

  /// Sends the child the objects that weak references have given out, and says whether it has traced them all.
  bool send_revived();
  void take_findings();
  void end_marking();

  WholeHeap& whole_heap_;
  Step step_ = Step::idle;
  const char* last_pause_name_ = "";
  platform::ProcessCopy child_;
  SnapshotCoverage coverage_;
  SnapshotMarks marks_;
  SnapshotRoom room_{platform::memory_headroom};
  /// The revived objects that the mailbox has had no room for.
  platform::OwnVector<Address> unsent_;
  /// Young collections will follow, and some large roots have yet to be protected for them.
  bool is_protecting_ = false;
  /// Hand-overs of this cycle that the child did not answer in time.
  unsigned overruns_ = 0;
  Bytes root_bytes_ = 0;
  std::uint64_t faults_at_fork_ = 0;
  /// Each failure in a row doubles the time for which there are no snapshots.
  unsigned failures_ = 0;
  Instant retry_at_;
};

}  // namespace gleaner::collectors
