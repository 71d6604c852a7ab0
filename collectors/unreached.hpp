// Decides about what the roots did not reach.
//
// 1. Dead objects with destructors, and all that they reach, are doomed: this sweep spares them.
// 2. A destructor is put off if a thread still points into malloc memory that its object alone reaches, since the
//    optimiser may have dropped the owner of a container that is being looped over.
// 3. A malloc block that is neither reached nor doomed may be held by a hidden pointer. Unless leaks are sought, it is
//    marked, with all that it reaches. So cycles through containers die, and nothing that a live block holds does.
//
// The program cannot reach these objects but through hidden pointers and weak references, so the steps may go on after
// the pause in which marking ended, provided that new objects start marked and that one more remark follows.
#pragma once

#include "collectors/marker.hpp"
#include "collectors/pause.hpp"

namespace gleaner::collectors {

class Unreached {
 public:
  constexpr explicit Unreached(Marker& marker) : marker_(marker) {}

  /// In the pause in which marking from the roots ended. `blocks` lasts until the end, and is null for the whole heap.
  void begin(const Pause& pause, const platform::OwnVector<BlockIndex>* blocks);
  /// False if the job's limit came first. Call it again then.
  bool run(const Marker::Job& job);

 private:
  enum class Step : std::uint8_t { doom, orphans, drain };
  /// A malloc block that a stack or a register points into.
  struct Held {
    Address block;
    Address owner;
    bool shared;
  };

  [[nodiscard]] std::size_t block_count() const { return listed_ != nullptr ? listed_->size() : all_.size(); }
  [[nodiscard]] BlockIndex block_at(std::size_t index) const {
    return listed_ != nullptr ? (*listed_)[index] : all_[index];
  }
  bool for_each_block(std::uint8_t shape_flag, const Limit& limit, FunctionRef<bool(const Slots&)> visit);
  bool doom_block(const Slots& slots, const Marker::Job& job);
  bool doom_pending(const Marker::Job& job);
  void meet(Address where, Address target, Range source, bool concurrent);
  void mark_orphans(Tracer& tracer, const Slots& slots) const;

  Marker& marker_;
  Step step_ = Step::drain;
  const platform::OwnVector<BlockIndex>* listed_ = nullptr;
  runtime::BlockList all_;
  std::size_t position_ = 0;
  /// Sorted by block.
  platform::OwnVector<Held> held_;
  /// The dead object being traced, and what it has led to that is yet to be scanned.
  Address owner_;
  platform::OwnVector<Address> pending_;
};

}  // namespace gleaner::collectors
