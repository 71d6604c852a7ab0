// Where objects were allocated: a sample of all of them for `profile`, and every malloc block for leaks=report. This
// also picks the blocks for leak_samples.hpp.
//
// All work by cutting a thread's credit short, so the fast paths know nothing of them.
#pragma once

#include <span>

#include "platform/function_ref.hpp"
#include "runtime/allocation/thread_heap.hpp"
#include "runtime/base/options.hpp"
#include "runtime/base/wire.hpp"

namespace gleaner::runtime::sites {

/// The mean number of bytes between samples. Larger objects are all sampled.
inline constexpr Bytes kSampleInterval = 512_KiB;

inline bool is_sampling() { return options.profile[0] != '\0'; }
inline bool is_recording() { return options.leaks == LeakPolicy::report; }

void sample(Address object, Bytes growth);
void record(Address block, Bytes requested);
/// Records a small block, in a NoStop. `frame` is the caller's __builtin_frame_address(0).
void record_small(Address block, Bytes requested, Address frame);
/// While every block is recorded, a thread has no credit. It may run up this much debt before it reports.
inline std::int64_t most_debt() {
  return options.verify || is_sampling()
             ? 0
             : static_cast<std::int64_t>(options.collect_every != 0 ? std::min(64_KiB, options.collect_every / 4)
                                                                    : 64_KiB);
}

/// The slow path has charged the thread for `object`, which may be null, or for its `growth`. Gives `object`.
inline Address maybe_sample(Address object, Bytes growth = 0) {
  const ThreadHeap& thread = *allocating_heap;
  const auto notable = static_cast<std::int64_t>(std::min(kSampleInterval, options.pretenure_size));
  if (thread.granted - thread.credit > std::min(thread.until_sample, notable - 1)) [[unlikely]] {
    sample(object, growth);
  }
  return object;
}
/// The program has allocated or resized a malloc block, or failed to. Gives `block`.
inline Address maybe_record(Address block, Bytes requested) {
  if (is_recording()) [[unlikely]] {
    record(block, requested);
  }
  return block;
}

/// Gives the most credit that the thread may have. account() calls it before it renews that credit.
Bytes most_credit(ThreadHeap& thread);
/// A run's first object stands for all of it. Where sites take turns, runs of this length start with each in turn.
std::uint16_t unaliased(std::uint16_t run_length, unsigned slots_per_block);

/// The calling thread's return addresses. The rest of `room` stays as it is.
std::span<Address> callers(std::span<Address> room);

// The rest is for pauses.

struct Record {
  std::uint32_t site;
  /// The slot's size less what was asked for.
  std::uint32_t slack;
};
Record record_of(const Slot& block);
std::size_t count();
std::span<const Address> stack_of(std::uint32_t site);
wire::Amount allocated_at(std::uint32_t site);
/// The sampled objects that have not been freed, and what each stands for.
void for_each_sample(FunctionRef<void(const Slot&, std::uint32_t site, wire::Amount)> visit);

/// It comes before the classes' locks.
platform::Lock& lock_for_fork();

}  // namespace gleaner::runtime::sites
