#include "runtime/threads/safe_region.hpp"

#include <utility>

#include "platform/own_memory.hpp"
#include "platform/x86_64/context.hpp"
#include "platform/x86_64/float_mode.hpp"
#include "platform/x86_64/stale_words.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/cursors.hpp"
#include "runtime/threads/pause_signals.hpp"
#include "runtime/threads/program_signals.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::runtime {
namespace {

constexpr Bytes kCollectorStackBytes = 512_KiB;

/// The calling thread's state for safe regions. It changes only in a NoStop.
struct RegionState {
  /// The thread is in run_as_collector().
  bool is_collecting = false;
  /// This holds the thread's own table of cursors while its allocations are diverted to the slow path.
  std::uint64_t* parked_cursors = nullptr;
  /// This counts the other threads and children of vfork that share this thread's thread-locals.
  unsigned sharers = 0;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local RegionState own;

/// Begins a NoStop. Unlike the class of that name, it does not end the safe region.
void close_gate() {
  gate.depth = gate.depth + 1;
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

void open_gate() {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  gate.depth = gate.depth - 1;
  if ((gate.attention & (kStopDeferred | kSignalDeferred)) != 0) attend_on_exit();
}

/// Makes the thread count as stopped. Its context is already in the record.
void publish(ThreadRecord& thread) {
  GLEANER_CHECK(is_in_no_stop(), "no handler may run while a thread changes its own state");
  ++thread.ticket;
  for (;;) {
    ThreadState state = thread.state;
    if (state != ThreadState::running && state != ThreadState::safe && registry.is_stale()) {
      // The parent's collector holds the registry's lock for ever here, so no other pause can claim the thread.
      thread.signal_in_flight = false;
      thread.state = state = ThreadState::running;
    }
    if (state == ThreadState::claimed) {
      platform::yield_processor();
      continue;
    }
    if (thread.signal_in_flight) {
      // The signal must not interrupt the blocking call, so a harmless system call receives it first. If it does not
      // arrive even then, the thread has it blocked.
      platform::signal_mask();
      if (thread.state != state) continue;
    }
    // The child of a vfork that no wrapper saw may have died in its parent's region.
    if (state == ThreadState::safe || state == ThreadState::held) break;
    const bool awaited = state != ThreadState::running;
    if (thread.state.compare_exchange_strong(state, awaited ? ThreadState::held : ThreadState::safe)) {
      if (awaited) pause_signals.answer();
      break;
    }
  }
  lower_attention(kStopDeferred);
}

/// Makes the thread count as running again, once any pause has ended.
void retract(ThreadRecord& thread) {
  GLEANER_CHECK(is_in_no_stop(), "no handler may run while a thread changes its own state");
  for (ThreadState state = thread.state; state == ThreadState::safe || state == ThreadState::held;) {
    const bool paused = state == ThreadState::held && !registry.is_stale();
    if (thread.state.compare_exchange_strong(state, paused ? ThreadState::parked : ThreadState::running)) break;
  }
  if (thread.state == ThreadState::parked) pause_signals.wait_while_parked(thread);
}

void end_region() {
  retract(*this_thread);
  lower_attention(kInRegion);
  if (own.parked_cursors != nullptr) gleaner_cursors = std::exchange(own.parked_cursors, nullptr);
}

void begin_region(const platform::CallSite& site, std::span<const Word> arguments) {
  ThreadRecord& thread = *this_thread;
  thread.site = &site;
  thread.arguments = arguments;
  publish(thread);
  raise_attention(kInRegion);
}

[[gnu::noinline]] void take_deferred_stop() {
  struct Stop {
    static void nothing(void* /*unused*/) {}
  };
  const unsigned shared = std::exchange(own.sharers, 0);
  lower_attention(kStopDeferred);
  platform::gleaner_call_in_region(nullptr, Stop::nothing);
  own.sharers = shared;
}

[[gnu::noinline]] void run_published(ThreadRecord& thread, FunctionRef<void()> body) {
  if (thread.collector_stack.empty()) {
    thread.collector_stack =
        Range::sized(Address::of(platform::own_allocate(kCollectorStackBytes)), kCollectorStackBytes);
  }
  thread.site = nullptr;
  thread.arguments = {};
  platform::capture_context(thread.context);
  publish(thread);
  platform::call_on_stack(thread.collector_stack.end, body);
  retract(thread);
}

}  // namespace

constinit thread_local Gate gate{0, kUnregistered};

void attend_on_entry() {
  if ((gate.attention & kUnregistered) != 0) {
    register_this_thread();
    if (this_thread != nullptr) lower_attention(kUnregistered);
  }
  if ((gate.attention & kInRegion) != 0) end_region();
}

void attend_on_exit() {
  if (gate.depth != 0) return;
  if ((gate.attention & kStopDeferred) != 0) take_deferred_stop();
  if ((gate.attention & kSignalDeferred) != 0) run_deferred_handlers();
}

bool enter_region(const platform::CallSite& site, std::span<const Word> arguments) {
  if (gate.depth != 0 || (gate.attention & kInRegion) != 0 || own.sharers != 0) return false;
  close_gate();
  if (gate.attention != 0) attend_on_entry();
  const bool can_enter = this_thread != nullptr;
  if (can_enter) begin_region(site, arguments);
  open_gate();
  return can_enter;
}

void in_safe_region(FunctionRef<void()> body) {
  platform::gleaner_call_in_region(&body, [](void* target) { (*static_cast<FunctionRef<void()>*>(target))(); });
}

void divert_allocation() {
  close_gate();
  if ((gate.attention & kInRegion) != 0 && own.parked_cursors == nullptr)
    own.parked_cursors = std::exchange(gleaner_cursors, no_cursors.data());
  open_gate();
}

void renounce_regions() {
  const NoStop no_stop;
  ++own.sharers;
}

void resume_regions() {
  const NoStop no_stop;
  GLEANER_CHECK(own.sharers != 0, "resume_regions() follows renounce_regions()");
  --own.sharers;
}

RegionBreak::RegionBreak() {
  if (gate.depth != 0 || (gate.attention & kInRegion) == 0) return;
  close_gate();
  if ((gate.attention & kInRegion) != 0) {
    site_ = this_thread->site;
    arguments_ = this_thread->arguments;
    diverted_ = own.parked_cursors != nullptr;
    end_region();
  }
  open_gate();
}

void RegionBreak::end() const {
  if (site_ != nullptr && enter_region(*site_, arguments_) && diverted_) divert_allocation();
}

void run_as_collector(FunctionRef<void()> body) {
  if (own.is_collecting || (this_thread != nullptr && this_thread->role == ThreadRole::collector)) return body();
  const Undisturbed undisturbed;
  const platform::DefaultFloatMode float_mode;
  close_gate();
  attend_on_entry();
  own.is_collecting = true;
  if (this_thread != nullptr) {
    run_published(*this_thread, body);
  } else {
    body();
  }
  platform::wipe_registers();  // A trace leaves pointers in vector registers that the program may never use.
  own.is_collecting = false;
  open_gate();
}

extern "C" {

bool gleaner_enter_region(const platform::CallSite& site) { return enter_region(site, site.arguments); }

void gleaner_leave_region() {
  close_gate();
  if ((gate.attention & kInRegion) != 0) end_region();
  open_gate();
}

void gleaner_abandon_region() {
  if (own.is_collecting || this_thread == nullptr) return;
  // An asynchronous cancellation may have struck while the gate was closed, even in the wait for a pause.
  gate.depth = 1;
  end_region();
  open_gate();
}
}

}  // namespace gleaner::runtime
