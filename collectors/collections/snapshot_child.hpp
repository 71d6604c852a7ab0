// The work of a snapshot's child: a full collection's trace, on a heap that stands still for as long as it takes.
#pragma once

#include "collectors/collections/snapshot_coverage.hpp"
#include "collectors/collections/snapshot_marks.hpp"
#include "collectors/collections/whole_heap.hpp"

namespace gleaner::collectors {

/// It lives only in the child, which never leaves the pause in which it was forked.
class SnapshotChild {
 public:
  SnapshotChild(WholeHeap& whole_heap, SnapshotCoverage& coverage, const SnapshotMarks& marks)
      : whole_heap_(whole_heap), coverage_(coverage), marks_(marks), mailbox_(marks.mailbox()) {}

  /// Marks the snapshot, and then traces from revived objects until the parent has no more use for it.
  void run(const Pause& pause);

 private:
  Marker::Job next_job();
  /// Calls `work` with one job after another, until it says that it is complete. Gives false if the child is dismissed.
  bool finish(FunctionRef<bool(const Marker::Job&)> work);
  bool mark(const Pause& pause);
  bool trace_revived();
  void report(Duration marking, Duration for_dead);
  void announce(SnapshotMailbox::Stage stage);

  WholeHeap& whole_heap_;
  SnapshotCoverage& coverage_;
  const SnapshotMarks& marks_;
  SnapshotMailbox& mailbox_;
  unsigned threads_ = 1;
};

}  // namespace gleaner::collectors
