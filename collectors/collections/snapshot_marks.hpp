// The memory that a snapshot's child shares with its parent: the child's slot states, and a mailbox.
//
// The child moves its state tables into this memory, and marks there. The parent copies nothing when the trace ends.
// Its sweep takes each block's marks just before it sweeps the block, when no other thread may write the block's
// states.
#pragma once

#include <array>

#include "collectors/phases/scan.hpp"
#include "platform/sync.hpp"
#include "runtime/heap/sweep.hpp"

namespace gleaner::collectors {

/// All of it starts as zero.
struct SnapshotMailbox {
  enum class Stage : std::uint32_t { marking, marked, lacks_memory };
  /// What the parent's policy and allocator would have learnt from a trace of their own.
  struct Findings {
    /// These are processor times, summed over the workers, since the child competes with the program.
    Duration marking, for_dead;
    Bytes marked, orphaned;
    bool narrow;
    std::size_t false_pointer_count;
    std::array<Address, 32768> false_pointers;
  };

  /// The parent sets this once the program runs again. Until then the child would take a processor from the pause.
  platform::Futex may_begin;
  /// The parent raises this to make the child give up, in case it may not send it a signal.
  std::atomic<bool> is_dismissed;
  /// The program's threads are waiting for the cycle, so the child may use their processors. It is only a hint.
  std::atomic<bool> allocators_wait;
  /// The parent has put this many addresses in `revived`. Storing it publishes them.
  platform::Futex sent;
  /// The child has traced this many of them to the end. Storing it publishes the marks, and frees their places.
  std::atomic<std::uint32_t> traced;
  /// Only the child writes it. Storing `marked` publishes the marks and the findings.
  std::atomic<Stage> stage;
  /// The child counts here each change to the last two, for the parent to sleep on.
  platform::Futex news;
  Findings findings;
  /// A ring of the objects that weak references have given to the program since the fork.
  std::array<Address, 65536> revived;
};

class SnapshotMarks final : public runtime::MarkSource {
 public:
  /// Maps room for the blocks that are in use. It runs in the pause, before the fork, and gives false on failure.
  [[nodiscard]] bool map();
  /// A child of the program may still be sweeping by the same pages, so they are never used for a second cycle.
  void unmap();
  [[nodiscard]] bool is_mapped() const { return mailbox_ != nullptr; }
  [[nodiscard]] SnapshotMailbox& mailbox() const { return *mailbox_; }

  /// In the child: puts the shared pages, filled with its states, in the place of its state tables.
  [[nodiscard]] bool replace_state_tables() const;
  /// Gives each slot that is still white what the child decided about it. Any other is new, freed or revived.
  void copy_marks(const Slots& slots) const override;

 private:
  /// The states of one tier in one half of the heap, and their place in the shared pages.
  struct Table {
    Range states;
    Address shared;
  };
  static constexpr unsigned kTiers = runtime::kHighestTier - runtime::kLowestTier + 1;

  /// Null for a block that the heap has grown into since the fork.
  [[nodiscard]] SlotState* shared_states_of(const Slots& slots) const;

  SnapshotMailbox* mailbox_ = nullptr;
  std::array<runtime::BlockSpan, 2> used_{};
  std::array<std::array<Table, kTiers>, 2> tables_{};
};

}  // namespace gleaner::collectors
