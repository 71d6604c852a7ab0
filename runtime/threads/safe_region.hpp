// A thread's side of a pause: safe regions, in which it counts as stopped, and what a NoStop puts off.
#pragma once

#include <cstdint>
#include <span>

#include "platform/frames.hpp"
#include "platform/function_ref.hpp"
#include "platform/x86_64/signal_safe_bits.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::runtime {

/// The bits of Gate::attention.
enum Attention : std::uint32_t {
  kUnregistered = 1,
  kInRegion = 2,
  kStopDeferred = 4,
  kSignalDeferred = 8,
};

// A handler may change other bits at any moment, so each of these is one instruction.
inline void raise_attention(Attention bit) { platform::set_bits_at_once(gate.attention, bit); }
inline void lower_attention(Attention bit) { platform::clear_bits_at_once(gate.attention, bit); }

/// Calls `body` in a safe region, or plainly if the thread is in one already or in a NoStop. It must not move pointers
/// or unmap memory. The region ends early at the first NoStop.
void in_safe_region(FunctionRef<void()> body);
/// Sends the thread's allocations to the slow path, which ends the region. Call it inside a region, before code that
/// may use the inline allocation path.
void divert_allocation();
/// Starts a region for a frame that has gleaner_region_personality. If true, gleaner_leave_region() must follow.
bool enter_region(const platform::CallSite& site, std::span<const Word> arguments);
/// Keeps this thread out of safe regions while another thread, or the child of a vfork, shares its thread-locals. A
/// region that the other entered, and perhaps died in, would count as this thread's.
void renounce_regions();
/// Undoes one such call, once the other is gone.
void resume_regions();

/// Takes the thread out of its safe region, if it is in one, for as long as a signal handler runs.
class RegionBreak {
 public:
  RegionBreak();
  /// Enters the region again. This is no destructor, since the handler may have left the region's frame for good.
  void end() const;

 private:
  const platform::CallSite* site_ = nullptr;
  std::span<const Word> arguments_;
  bool diverted_ = false;
};

}  // namespace gleaner::runtime
