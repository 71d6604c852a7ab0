// The call stacks of a sample of malloc blocks, which every process keeps so that `gleaner leaks` needs no option.
//
// free() knows nothing of samples. Instead a sampled block is born one collection older than any other. So a slot that
// is vacant, or young with an age of zero, no longer holds its sample, and each pause drops those before a sweep can
// age them. The distance between samples follows their cost, and their number is bounded.
#pragma once

#include <array>
#include <span>

#include "platform/function_ref.hpp"
#include "platform/sync.hpp"
#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime::leak_samples {

struct Sample {
  Address block;
  /// The allocated bytes that it stands for. Zero once it is dropped.
  Bytes weight;
  /// Return addresses, up to the first that is null.
  std::array<Address, 30> frames;

  [[nodiscard]] std::span<const Address> callers() const {
    return {frames.begin(), std::ranges::find(frames, Address())};
  }
};

/// The mean number of bytes between samples, as of now.
Bytes interval();
/// The calling thread has reached a sample by allocating `slot`, or because it `has_grown` it. It is in a NoStop.
void take(const Slot& slot, Bytes weight, bool has_grown);
/// The same for a slot that is no sample. It is needed only for those that are born old.
void pass_over(const Slot& slot);
/// Somebody is looking for leaks, so samples may take more of the program's time.
void intensify();

// These three are for pauses.

void drop_freed();
/// Null if the block is no sample.
Sample* find(Address block);
void for_each(FunctionRef<void(const Sample&)> visit);

/// Only own memory's lock comes after it.
platform::Lock& lock_for_fork();

}  // namespace gleaner::runtime::leak_samples
