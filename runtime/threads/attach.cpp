#include "runtime/threads/attach.hpp"

#include <cerrno>

#include "platform/descriptor.hpp"
#include "runtime/base/beacon.hpp"
#include "runtime/threads/broken_calls.hpp"
#include "runtime/threads/safe_region.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::runtime {
namespace {

/// The process generation in which a thread is on `stack`, or zero.
constinit std::atomic<std::uint64_t> serving_in{0};
alignas(16) constinit std::array<std::byte, 64_KiB> stack{};

void serve(Word token, const ucontext_t& context) {
  const NoStop no_stop;
  const std::uint64_t generation = platform::process_generation();
  if (this_thread == nullptr || serving_in.exchange(generation) == generation) return;
  // Pauses take the thread for one that is stopped where the signal found it.
  this_thread->signal_frame = &context;
  platform::call_on_stack(Range::of(stack).end, [&] {
    // Away from the signal stack, the next signal would start at its top, over this handler's frame.
    const stack_t none{nullptr, SS_DISABLE, 0};
    stack_t present{};
    platform::change_signal_stack(&none, &present);
    collector::serve_tool(token);
    platform::change_signal_stack(&present, nullptr);
  });
  this_thread->signal_frame = nullptr;
  serving_in = 0;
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
