// A trace that starts from dead objects, which it finds a block at a time.
//
// Workers share out the blocks, and each traces a group of neighbouring objects to its end before it starts the next.
// So whatever a worker finds is known to be reachable from that group.
#pragma once

#include "collectors/phases/marker.hpp"

namespace gleaner::collectors {

/// Leaves out the slots whose constructors did not finish, or whose destructors have run. Their pointers dangle.
inline std::uint64_t only_constructed(const Slots& slots, unsigned first, std::uint64_t selected) {
  std::uint64_t empty = 0;
  platform::for_each_bit_run(selected, [&](unsigned index, unsigned count) {
    const Address start = slots[first + index].range().end - sizeof(detail::trailer);
    for (unsigned at = 0; at < count; ++at) {
      __builtin_prefetch((start + at * slots.size + 2_KiB).as());
      if ((start + at * slots.size).load() == 0) [[unlikely]] {
        empty |= std::uint64_t{1} << (index + at);
      }
    }
  });
  return selected & ~empty;
}

class DeadTrace {
 public:
  static constexpr unsigned kGroupSlots = 256;

  /// Gives a bit for each of the 64 slots from `first` on that the trace starts from.
  using Select = FunctionRef<std::uint64_t(const Slots& slots, unsigned first)>;
  /// The group whose first slot is at `group` leads to the watched objects at `targets`. Any worker may call it.
  using Report = FunctionRef<void(Address group, std::span<const Address> targets)>;

  constexpr explicit DeadTrace(Trace trace) : trace_(trace) {}

  /// Traces from the blocks that have been added, and forgets them. False if the job's limit came first: call it again
  /// then, with the same arguments.
  bool run(Purpose purpose, const Marker::Job& job, Select select, Report report);
  void add(BlockIndex block) { blocks_.push_back(block); }
  /// Whether a run for Purpose::disown has come to a malloc block since the last call.
  bool take_found_malloc();
  /// Forgets any work, and gives back the memory of deep stacks.
  void reset();

 private:
  /// One worker's marker and its place, which last from one job to the next.
  struct Lane {
    explicit Lane(Trace trace) : marker(trace) {}
    Marker marker;
    BlockIndex block = runtime::kNoBlock;
    unsigned next_slot = 0;
    Address group;
  };

  static bool finish_block(Lane& lane, Purpose purpose, const Marker::Job& job, Select select, Report report);

  Trace trace_;
  platform::OwnVector<BlockIndex> blocks_;
  /// It only shares out the blocks, so it is relaxed.
  std::atomic<std::size_t> next_block_{0};
  std::array<Lane*, kMostWorkers> lanes_{};
};

}  // namespace gleaner::collectors
