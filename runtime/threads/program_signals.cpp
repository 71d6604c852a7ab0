#include "runtime/threads/program_signals.hpp"

#include <cerrno>
#include <utility>

#include "platform/frames.hpp"
#include "platform/x86_64/context.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/heap/adopted_stacks.hpp"
#include "runtime/threads/broken_calls.hpp"
#include "runtime/threads/hooks.hpp"
#include "runtime/threads/safe_region.hpp"
#include "runtime/threads/safepoint.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::runtime {
namespace {

using platform::SignalHandler;
using platform::SignalSet;

/// The handlers that the program has installed, by signal.
struct ProgramHandlers {
  using Table = std::array<std::atomic<SignalHandler>, platform::kLastSignal + 1>;
  // Each trampoline has a table, so a signal that races with sigaction never calls a handler of the other kind.
  Table plain{};
  Table with_info{};
  /// The program's calls to sigaction reach the runtime. It publishes no other data, so its accesses are relaxed.
  std::atomic<bool> are_wrapped{false};
};
constinit ProgramHandlers handlers;

/// The innermost signal whose handler has not returned. It may have jumped away.
[[gnu::tls_model("initial-exec")]] constinit thread_local int handling = 0;

/// A fault would only strike again, and abort does not come back.
bool cannot_wait(int signal, const siginfo_t* info) {
  const bool may_be_fault = signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE ||
                            signal == SIGTRAP || signal == SIGSYS;
  return signal == SIGABRT || (may_be_fault && (info == nullptr || info->si_code > 0));
}

// This is not inlined, since a handler that switches fibers may return on another thread.
[[gnu::noinline]] int set_handling(int signal) { return std::exchange(handling, signal); }

void run_handler(SignalHandler handler, int signal, siginfo_t* info, bool has_info, ucontext_t& context) {
  const RegionBreak region;
  if (has_info) note_signal_received(*info);
  // While the handler runs on another stack, no pause would see that this one is in use.
  if (needs_adopting(platform::stack_pointer(context))) {
    const NoStop no_stop;
    adopt_stack(platform::stack_pointer(context));
  }
  const Address code = platform::program_counter(context);
  const int outer = set_handling(signal);
  embedder().run_signal_handler([&] { handler(signal, info, &context); });
  set_handling(outer);
  const bool goes_back = platform::program_counter(context) == code;
  note_program_handler(signal, context);
  if (goes_back) region.end();
}

/// Puts a handler off until the NoStop ends, and blocks every signal until then. So a second signal comes here only if
/// the kernel had already set up its frame.
void defer(SignalHandler handler, int signal, const siginfo_t* info, ucontext_t& context) {
  const SignalSet handler_mask = platform::set_signal_mask(platform::kAllButStop);
  ThreadRecord& thread = *this_thread;
  DeferredSignal deferred{handler, info != nullptr ? *info : siginfo_t{}, handler_mask,
                          std::exchange(platform::mask_of(context), platform::kAllButStop)};
  deferred.info.si_signo = signal;
  if (thread.deferred_count == thread.deferred.size()) {
    thread.deferred.back().interrupted_mask = deferred.interrupted_mask;
    return platform::raise_again(deferred.info);
  }
  if (thread.deferred_count != 0) deferred.handler_mask = thread.deferred[thread.deferred_count - 1].interrupted_mask;
  thread.deferred[thread.deferred_count++] = deferred;
  raise_attention(kSignalDeferred);
}

void dispatch(SignalHandler handler, int signal, siginfo_t* info, bool has_info, ucontext_t& context) {
  const std::uint32_t depth = gate.depth;
  if (depth == 0) {
    // Between a NoStop's end and its look at the gate, a pause may still be waiting for this thread.
    if ((gate.attention & kStopDeferred) != 0) attend_on_exit();
    run_handler(handler, signal, info, has_info, context);
  } else if (this_thread == nullptr) {
    // The NoStop has yet to register the thread, so it holds nothing.
    gate.depth = 0;
    run_handler(handler, signal, info, has_info, context);
    gate.depth = depth;
  } else if (cannot_wait(signal, has_info ? info : nullptr)) {
    handler(signal, info, &context);
  } else {
    defer(handler, signal, has_info ? info : nullptr, context);
  }
}

// The program's alternate stack may be shared or long gone, so the stop signal must not land on it. The kernel has ours
// instead, except while a handler runs on the program's: fortified longjmp and Go ask the kernel where they are.

/// Gives the kernel the program's alternate stack, onto which the caller has just moved.
void install_handler_stack() {
  const stack_t theirs = platform::as_signal_stack(this_thread->handler_stack);
  platform::change_signal_stack(&theirs, nullptr);
}

/// Leaves every signal blocked. It is not inlined, for the same reason as set_handling().
[[gnu::noinline]] void reinstall_own_stack() {
  platform::set_signal_mask(~SignalSet{0});
  if (this_thread == nullptr || this_thread->signal_stack.empty()) return;
  const stack_t ours = platform::as_signal_stack(this_thread->signal_stack);
  // The kernel refuses to replace the stack that the caller is on.
  platform::call_on_stack(this_thread->signal_stack.end, [&] { platform::change_signal_stack(&ours, nullptr); });
}

/// Whether a handler with SA_ONSTACK must be moved to the program's stack, if it interrupts code at `pointer`.
bool needs_handler_stack(const stack_t& installed, Address pointer) {
  const ThreadRecord* thread = this_thread;
  return thread != nullptr && !thread->handler_stack.empty() && platform::range_of(installed) == thread->signal_stack &&
         !thread->signal_stack.contains(pointer) && !thread->handler_stack.contains(pointer);
}

// The kernel passes all three arguments to either kind of handler, but fills in `info` only if asked.
template <bool HasInfo>
void find_and_dispatch(int signal, siginfo_t* info, void* context) {
  const SignalHandler handler = (HasInfo ? handlers.with_info : handlers.plain)[static_cast<std::size_t>(signal)];
  if (handler != nullptr) dispatch(handler, signal, info, HasInfo, *static_cast<ucontext_t*>(context));
}

template <bool HasInfo>
void on_handler_stack(int signal, siginfo_t* info, void* context) {
  install_handler_stack();
  find_and_dispatch<HasInfo>(signal, info, context);
  reinstall_own_stack();
}

template <bool HasInfo>
void trampoline(int signal, siginfo_t* info, void* frame) {
  // Otherwise a handler that we never saw is passing the signal on, and expects us back.
  const bool called_by_kernel = Address::of(__builtin_frame_address(0)) + 2 * sizeof(Word) == Address::of(frame);
  if (called_by_kernel && this_thread != nullptr && this_thread->signal_stack.contains(Address::of(frame))) {
    auto& context = *static_cast<ucontext_t*>(frame);
    if (needs_handler_stack(context.uc_stack, platform::stack_pointer(context))) {
      platform::move_signal_frame(this_thread->signal_stack, this_thread->handler_stack, on_handler_stack<HasInfo>,
                                  signal, info, context);
    }
  }
  find_and_dispatch<HasInfo>(signal, info, frame);
}

/// Does what the kernel did the first time: sets the mask, changes stacks and supplies a context.
[[gnu::noinline]] void deliver(DeferredSignal& deferred) {
  ucontext_t context;
  platform::capture_context(context);
  context.uc_mcontext.fpregs = &context.__fpregs_mem;
  platform::mask_of(context) = deferred.interrupted_mask;
  platform::change_signal_stack(nullptr, &context.uc_stack);
  const int signal = deferred.info.si_signo;
  const auto run = [&] {
    platform::set_signal_mask(deferred.handler_mask);
    run_handler(deferred.handler, signal, &deferred.info, true, context);
  };
  const bool changes_stack = (platform::signal_action(signal).flags & SA_ONSTACK) != 0 &&
                             (context.uc_stack.ss_flags & (SS_DISABLE | SS_ONSTACK)) == 0;
  if (changes_stack && needs_handler_stack(context.uc_stack, platform::stack_pointer(context))) {
    platform::call_on_stack(this_thread->handler_stack.end, [&] {
      install_handler_stack();
      run();
      reinstall_own_stack();
    });
  } else if (changes_stack) {
    platform::call_on_stack(platform::range_of(context.uc_stack).end, run);
  } else {
    run();
  }
  platform::set_signal_mask(platform::mask_of(context));
}

/// The record is empty before the first handler runs, since that may defer more or never return.
void deliver_all(ThreadRecord& thread) {  // NOLINT(misc-no-recursion)
  DeferredSignal outermost = thread.deferred[thread.deferred_count - 1];
  std::atomic_signal_fence(std::memory_order_seq_cst);  // A pause finds the signal's value in one place or the other.
  if (--thread.deferred_count != 0) deliver_all(thread);
  deliver(outermost);
}

}  // namespace

Undisturbed::Undisturbed() {
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  // From here on the mask no longer shows that a handler has jumped away.
  if (handling != 0 && (mask_ & platform::signal_bit(handling)) == 0) handling = 0;
}

Undisturbed::~Undisturbed() {
  pthread_setcancelstate(cancel_state_, nullptr);
  errno = errno_;
  platform::set_signal_mask(mask_);
}

HandlerSwap::HandlerSwap(int signal, SignalHandler handler, bool takes_info) : for_kernel_(handler) {
  if (signal < 1 || signal > platform::kLastSignal) return;
  const auto index = static_cast<std::size_t>(signal);
  previous_plain_ = handlers.plain[index];
  previous_with_info_ = handlers.with_info[index];
  const auto address = reinterpret_cast<std::intptr_t>(handler);
  const bool is_function = address > reinterpret_cast<std::intptr_t>(SIG_HOLD);
  // The child of a vfork has actions of its own, and its parent's tables.
  if (!is_function || handler == trampoline<false> || handler == trampoline<true> || is_borrowed_process()) return;
  (takes_info ? handlers.with_info : handlers.plain)[index] = handler;
  for_kernel_ = takes_info ? trampoline<true> : trampoline<false>;
}

SignalHandler HandlerSwap::for_program(SignalHandler reported) const {
  return reported == trampoline<false>  ? previous_plain_
         : reported == trampoline<true> ? previous_with_info_
                                        : reported;
}

long change_program_signal_stack(const stack_t* next, stack_t* previous) {
  // The kernel's frame takes 3.4 KiB with AVX-512, and the stop handler needs some room too.
  constexpr Bytes kLeastForStop = 6_KiB;
  const NoStop no_stop;
  if (this_thread == nullptr || is_borrowed_process()) return platform::change_signal_stack(next, previous);
  ThreadRecord& thread = *this_thread;
  stack_t present{};
  const stack_t believed = thread.program_signal_stack;
  // The kernel judges the request, and no signal may come while it has the program's stack.
  const SignalSet mask = platform::set_signal_mask(~SignalSet{0});
  const long error = platform::change_signal_stack(next, &present);
  if (error == 0 && next != nullptr) {
    const bool disables = (next->ss_flags & SS_DISABLE) != 0;
    const bool is_usable = !disables && next->ss_size >= kLeastForStop;
    const int disarms = next->ss_flags & platform::kDisarmsItself;
    const stack_t ours = platform::as_signal_stack(thread.signal_stack);
    const bool replaced = (!is_usable || disarms == 0) && platform::change_signal_stack(&ours, nullptr) == 0;
    thread.handler_stack = replaced && is_usable ? platform::range_of(*next) : Range{};
    thread.program_signal_stack =
        disables ? stack_t{nullptr, SS_DISABLE, 0} : stack_t{next->ss_sp, disarms, next->ss_size};
  }
  platform::set_signal_mask(mask);
  if (error != 0) return error;
  if (platform::range_of(present) == thread.signal_stack && !thread.signal_stack.empty()) {
    const int on_stack = believed.ss_size != 0 ? present.ss_flags & SS_ONSTACK : 0;
    present = believed;
    present.ss_flags |= on_stack;
  }
  if (previous != nullptr) *previous = present;
  return 0;
}

bool handlers_are_wrapped() { return handlers.are_wrapped.load(std::memory_order_relaxed); }
void note_that_handlers_are_wrapped() { handlers.are_wrapped.store(true, std::memory_order_relaxed); }

void run_deferred_handlers() {
  GLEANER_CHECK(!is_in_no_stop(), "the program's handlers run outside any NoStop");
  lower_attention(kSignalDeferred);
  if (this_thread->deferred_count == 0) return;
  const int saved_errno = errno;
  deliver_all(*this_thread);
  errno = saved_errno;
}

void drop_deferred_handlers() {
  if (this_thread == nullptr) return;
  // The masks must still be restored.
  for (DeferredSignal& deferred : std::span(this_thread->deferred).first(this_thread->deferred_count)) {
    deferred.handler = [](int /*signal*/, siginfo_t* /*info*/, void* /*context*/) {};
  }
}

bool is_in_program_handler() {
  // siglongjmp unblocks the signal.
  return handling != 0 && (platform::signal_mask() & platform::signal_bit(handling)) != 0;
}

}  // namespace gleaner::runtime
