#include "runtime/threads/broken_calls.hpp"

#include "platform/interrupted_call.hpp"
#include "platform/process_layout.hpp"
#include "platform/write_tracker.hpp"
#include "runtime/threads/program_signals.hpp"
#include "runtime/threads/safe_region.hpp"

namespace gleaner::runtime {
namespace {

using platform::InterruptedCall;
using platform::Interruption;

/// Which of the program's handlers have run on this thread since a call was last broken off.
constexpr std::uint32_t kAnyHandler = 1, kHandlerWithoutRestart = 2;
[[gnu::tls_model("initial-exec")]] constinit thread_local volatile std::uint32_t handled =
    kAnyHandler | kHandlerWithoutRestart;

struct Request {
  std::int32_t number;
  Interruption how;
  bool in_region;
  bool is_cancellable;
  std::uint8_t unused = 0;
};

// This is looked up ahead, since the first call into the loader may need more stack than a handler has.
constinit Range libc;
[[gnu::constructor]] void find_libc() { libc = platform::libc_range(); }

/// Code outside libc may run on a stack with no room to spare, as Go's does.
bool has_room(const ThreadRecord& thread, Address pointer) {
  constexpr Bytes kRoom = 4_KiB, kInitialStackReach = 1_MiB;
  if (thread.stack.contains(pointer)) return pointer - thread.stack.begin >= kRoom;
  const Address descriptor = Address::of(__builtin_thread_pointer());
  const Address top = thread.id == platform::process_id() ? platform::initial_stack() : descriptor;
  return pointer < top && top - pointer < kInitialStackReach;
}

}  // namespace

void mend_interrupted_call(const ThreadRecord& thread, const platform::BlockedCall& seen, ucontext_t& context) {
  const platform::SignalSet mask = platform::mask_of(context);
  if (platform::ends_guarded_syscall(context)) {
    if (!platform::handler_is_due(mask, 0)) platform::retry_guarded_syscall(context);
    return;
  }
  const std::optional<InterruptedCall> call = platform::find_interrupted_call(context, seen, libc);
  if (!call) return;

  // A signal that came during the pause would have interrupted the call.
  const bool restarted = call->how == Interruption::restarted;
  if (platform::handler_is_due(mask, restarted ? SA_RESTART : 0)) {
    return restarted ? call->fail(context) : platform::make_result_final(context);
  }

  // Only at its own instruction can glibc cancel such a call and be sure to lose no data.
  if (call->is_shared_cancellation_point && restarted) return;

  // Only libc is known to keep nothing in the upper halves of vector registers across a system call.
  const bool in_libc = libc.contains(call->return_address);
  const bool in_region = in_libc && !call->may_change_mappings() && handlers_are_wrapped();
  if (restarted && !in_region) return;
  if ((thread.registered || platform::has_own_thread_locals()) &&
      (in_libc || has_room(thread, platform::stack_pointer(context)))) {
    handled = 0;
    const Request request{static_cast<std::int32_t>(call->number), call->how, in_region,
                          call->is_shared_cancellation_point};
    platform::redirect(context, call->return_address, call->result, std::bit_cast<Word>(request));
  } else if (call->how == Interruption::failed && !call->has_relative_timeout()) {
    call->rewind(context);
  }
}

void note_program_handler(int signal, ucontext_t& context) {
  if ((handled & kHandlerWithoutRestart) == 0) {
    const bool restarts = (platform::signal_action(signal).flags & SA_RESTART) != 0;
    handled = kAnyHandler | (restarts ? 0 : kHandlerWithoutRestart);
  }
  platform::make_result_final(context);
  platform::repeat_guard(context);
}

extern "C" long gleaner_finish_call(const platform::BrokenCall& broken) {
  const auto request = std::bit_cast<Request>(broken.request);
  const InterruptedCall call{request.how, request.number, broken.site.arguments, broken.result, {}};
  // The vector registers lie just before the arguments.
  const std::span<const Word> registers(broken.vectors.data(), broken.vectors.size() + broken.site.arguments.size());
  const platform::write_tracker::PinnedWrite write;
  const bool entered = request.in_region && enter_region(broken.site, registers);
  // The call has left glibc's instruction, so it stays cancellable in the way that all were before glibc 2.41.
  int cancel_type = 0;
  if (request.is_cancellable) pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &cancel_type);
  const long result =
      finish_call(call, handled, request.how == Interruption::restarted ? kHandlerWithoutRestart : kAnyHandler);
  if (request.is_cancellable) pthread_setcanceltype(cancel_type, nullptr);
  if (entered) platform::gleaner_leave_region();
  write.finish_call(call.number, call.arguments, result);
  // If this call was a handler's, it may have interrupted another, which then ends like any other interrupted call.
  handled = kAnyHandler;
  return result;
}

}  // namespace gleaner::runtime
