// A thread's side of a pause: safe regions, in which it counts as stopped, and what a NoStop puts off.
#pragma once

#include <cstdint>
#include <span>

#include "platform/frames.hpp"
#include "platform/function_ref.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::runtime {

/// The bits of Gate::attention.
enum Attention : std::uint32_t {
  kUnregistered = 1,
  kInRegion = 2,
  kStopDeferred = 4,
  kSignalDeferred = 8,
};

// One instruction each, since a handler may change other bits meanwhile.
inline void raise_attention(Attention bit) { asm volatile("orl %1, %0" : "+m"(gate.attention) : "ir"(bit) : "memory"); }
inline void lower_attention(Attention bit) {
  asm volatile("andl %1, %0" : "+m"(gate.attention) : "ir"(~std::uint32_t{bit}) : "memory");
}

/// Calls `body` in a safe region, or plainly if the thread is in one already or in a NoStop. It must not move pointers
/// or unmap memory. The region ends early at the first NoStop.
void in_safe_region(FunctionRef<void()> body);
/// Inside one, for code that may use the inline allocation path.
void divert_allocation();
/// Starts a region for a frame that has gleaner_region_personality. If true, gleaner_leave_region() must follow.
bool enter_region(const platform::CallSite& site, std::span<const Word> arguments);
/// For a thread whose thread-locals another thread, or the child of a vfork, shares: neither enters safe regions. One
/// that the other entered, and perhaps died in, would count as this thread's.
void renounce_regions();
/// Undoes one such call, once the other is gone.
void resume_regions();

/// Takes the thread out of its safe region, if it is in one, for as long as a signal handler runs.
class RegionBreak {
 public:
  RegionBreak();
  /// Not a destructor, since the handler may have left the region's frame for good.
  void end() const;

 private:
  const platform::CallSite* site_ = nullptr;
  std::span<const Word> arguments_;
  bool diverted_ = false;
};

}  // namespace gleaner::runtime
