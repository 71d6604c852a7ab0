#include "runtime/threads/attach.hpp"

#include <cerrno>

#include "platform/descriptor.hpp"
#include "runtime/base/beacon.hpp"
#include "runtime/threads/broken_calls.hpp"
#include "runtime/threads/safe_region.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::runtime {
namespace {

/// The stack on which a thread serves a tool. One thread at a time may use it.
struct ToolStack {
  /// This is the process generation in which a thread is on it, or zero. So the child of a fork finds it free.
  std::atomic<std::uint64_t> taken_in{0};
  alignas(16) std::array<std::byte, 64_KiB> memory{};
};
constinit ToolStack stack;

void serve(Word token, const ucontext_t& context) {
  const NoStop no_stop;
  const std::uint64_t generation = platform::process_generation();
  if (this_thread == nullptr || stack.taken_in.exchange(generation) == generation) return;
  // Pauses take the thread for one that is stopped where the signal found it.
  this_thread->signal_frame = &context;
  platform::call_on_stack(Range::of(stack.memory).end, [&] {
    // The thread has left the signal stack, so the kernel would put the next signal at its top, over this handler's
    // frame. That stack is therefore disabled meanwhile.
    const stack_t none{nullptr, SS_DISABLE, 0};
    stack_t present{};
    platform::change_signal_stack(&none, &present);
    collector::serve_tool(token);
    platform::change_signal_stack(&present, nullptr);
  });
  this_thread->signal_frame = nullptr;
  stack.taken_in = 0;
}

[[gnu::constructor]] void start_listening() {
  keep_stop_signal();
  publish_counters();
}

}  // namespace

void answer_knock(Word token, ucontext_t& context) {
  if (!platform::has_own_thread_locals() || gate.depth != 0 || is_borrowed_process()) return;
  if (this_thread != nullptr && this_thread->role != ThreadRole::program) return;
  const int saved_errno = errno;
  const RegionBreak region;
  serve(token, context);
  region.end();
  errno = saved_errno;
  if (this_thread != nullptr) mend_interrupted_call(*this_thread, {}, context);
}

}  // namespace gleaner::runtime
