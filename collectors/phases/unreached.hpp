// Decides about what the roots did not reach.
//
// 1. Dead objects with destructors to run, and all that they reach, are doomed: this sweep spares them.
// 2. Those among them whose containers a thread still uses are marked after all: see dropped_owners.hpp.
// 3. The malloc blocks that dead objects with skipped destructors lead to are disowned. Such a block is reclaimed as a
//    collected object is: by this sweep, or by the first one that finds it unreachable. A collected container's storage
//    on the way is disowned too, so that the trace goes on from it if it outlives its owner.
// 4. Any other malloc block that is neither reached nor doomed is an orphan, and may be held by a hidden pointer.
//    Unless leaks are sought, it is marked, with all that it reaches. So cycles through containers die, and nothing
//    that a live block holds does.
//
// The program cannot reach these objects but through hidden pointers and weak references, so the steps may go on after
// the pause in which marking ended, provided that new objects start marked and that one more remark follows.
#pragma once

#include "collectors/phases/dead_trace.hpp"
#include "collectors/phases/dropped_owners.hpp"
#include "runtime/heap/types.hpp"

namespace gleaner::collectors {

class Unreached {
 public:
  constexpr Unreached(Marker& marker, Trace trace) : marker_(marker), trace_(trace), dead_(trace), owners_(trace) {}

  /// What becomes of the objects whose destructors are in the queue already: the caller has marked them, or they are
  /// doomed again. The second needs the world to stay stopped, since a destructor may move pointers.
  enum class Queue : std::uint8_t { marked, doomed };

  /// In the pause in which marking from the roots ended. `blocks` lasts until the end, and is null for the whole heap.
  void begin(const Pause& pause, const platform::OwnVector<BlockIndex>* blocks, Queue queue);
  /// False if the job's limit came first. Call it again then.
  bool run(const Marker::Job& job);

  /// The size of the orphans that the last trace of the whole heap found. It must be passed on to the young
  /// collection, and from a snapshot to the process that it was taken of.
  [[nodiscard]] Bytes orphaned_bytes() const { return orphaned_; }
  void set_orphaned_bytes(Bytes size) { orphaned_ = size; }

 private:
  enum class Step : std::uint8_t {
    list_dying,
    doom,
    find_owners,
    list_disowned,
    disown_further,
    list_skipped,
    disown_sample,
    disown,
    orphans,
    drain,
    done,
  };

  [[nodiscard]] std::size_t block_count() const { return listed_ != nullptr ? listed_->size() : all_.size(); }
  [[nodiscard]] BlockIndex block_at(std::size_t index) const {
    return listed_ != nullptr ? (*listed_)[index] : all_[index];
  }
  /// Goes on from where the limit last stopped it.
  bool for_each_block(std::uint8_t descriptor_flag, const Limit& limit,
                      FunctionRef<void(const Slots&, const runtime::SlotClass&)> visit);
  /// False if the limit came first.
  bool take_step(const Marker::Job& job);
  bool list_dying(const Marker::Job& job);
  void doom_queue();
  bool list_disowned(const Limit& limit);
  bool list_skipped(const Limit& limit);
  bool disown_from_skipped(const Marker::Job& job);
  bool mark_orphans(const Marker::Job& job);
  void mark_orphans(Tracer& tracer, const Slots& slots, const runtime::SlotClass& slot_class);

  Marker& marker_;
  Trace trace_;
  DeadTrace dead_;
  DroppedOwners owners_;
  Step step_ = Step::done;
  Queue queue_ = Queue::marked;
  const platform::OwnVector<BlockIndex>* listed_ = nullptr;
  runtime::BlockList all_;
  std::size_t position_ = 0;
  /// Some malloc block would be an orphan, unless an object with a skipped destructor held it.
  bool unexplained_ = false;
  /// Blocks of such objects that are traced only if a sample of them leads to malloc blocks.
  platform::OwnVector<BlockIndex> unsampled_;
  std::size_t skipped_blocks_ = 0;
  Bytes orphaned_ = 0;
};

}  // namespace gleaner::collectors
