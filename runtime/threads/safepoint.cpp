// The collector's side of a pause, and the stop signal's handler.
#include "runtime/threads/safepoint.hpp"

#include <sys/single_threaded.h>

#include <bit>
#include <cerrno>

#include "platform/own_memory.hpp"
#include "platform/tool_link.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/threads/attach.hpp"
#include "runtime/threads/broken_calls.hpp"
#include "runtime/threads/pause_signals.hpp"
#include "runtime/threads/program_signals.hpp"
#include "runtime/threads/safe_region.hpp"
#include "runtime/threads/service_thread.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::runtime {
namespace {

using namespace std::chrono_literals;
using platform::now;

// A thread that has the signal blocked may be waiting for one that has stopped. That happens in glibc when a new thread
// with a scheduling policy waits for pthread_create. So all threads run again between attempts.
constexpr std::array<Duration, 5> kPatience{10ms, 40ms, 200ms, 750ms, 2s};
constexpr Duration kBetweenAttempts = 200us;
/// A thread on another processor answers in about 5 microseconds.
constexpr Duration kSpin = 25us;
constexpr Duration kFirstSleep = 100us, kLongestSleep = 2ms;

constexpr const char* kNoAnswer = "a thread did not answer the stop signal";

/// The collector's working state for pauses. The registry's lock guards it.
struct PauseState {
  platform::OwnVector<StoppedThread> stopped;
  /// for_each_thread_record_root() copies scattered words here, to pass them on as one range.
  platform::OwnVector<Word> record_words;
  /// Each Attempt borrows this, so that it need not allocate.
  platform::OwnVector<ThreadRecord*> awaited;
  bool last_stop_timed_out = false;
};
constinit PauseState pause_state;

/// The runtime shares the stop signal with glibc, which uses it for setuid.
struct SharedSignal {
  /// Signals that the runtime did not send are passed on to this.
  std::atomic<platform::SignalHandler> libc_handler{nullptr};
  /// glibc installs its handler only once. This says that it has, and that ours has replaced it since.
  std::atomic<bool> is_ours_for_good{false};
};
constinit SharedSignal shared_signal;

/// Gives whether the thread is in a NoStop.
bool answer_signal(ThreadRecord& thread, ucontext_t& context) {
  // Thread-locals are touched only where they are known to exist. The record may be a dead thread's, with the same id.
  if (thread.registered && this_thread != &thread) {
    thread.registered = false;
    thread.stack = {};
  }
  const bool defers = thread.registered && gate.depth != 0;
  // This is cleared before the state is read. A collector that still sees it set sends no signal, so this handler
  // must see that collector's claim.
  thread.signal_in_flight = false;
  for (ThreadState state = thread.state; state == ThreadState::claimed || state == ThreadState::signalled;) {
    if (defers) {
      raise_attention(kStopDeferred);
      if (thread.state.compare_exchange_strong(state, ThreadState::deferred)) break;
      continue;
    }
    thread.signal_frame = &context;
    const bool parked = thread.state.compare_exchange_strong(state, ThreadState::parked);
    if (parked) {
      pause_signals.answer();
      pause_signals.wait_while_parked(thread);
    }
    thread.signal_frame = nullptr;
    if (parked) break;
  }
  return defers;
}

void on_stop_signal(int signal, siginfo_t* info, void* frame) {
  if (const Word knock = platform::knock_token(*info)) return answer_knock(knock, *static_cast<ucontext_t*>(frame));
  void* token = platform::stop_token(*info);
  if (!platform::own_range().contains(Address::of(token))) {
    if (const platform::SignalHandler handler = shared_signal.libc_handler) handler(signal, info, frame);
    return;
  }
  auto& thread = *static_cast<ThreadRecord*>(token);
  auto& context = *static_cast<ucontext_t*>(frame);
  if (context.uc_stack.ss_size == 0) {
    // Returning from a handler installs the stack that its context names. A thread that serves a tool has a signal
    // frame on that stack, and has disabled it so that no other signal lands there.
    if (!thread.signal_stack.empty() && thread.signal_frame == nullptr &&
        (context.uc_stack.ss_flags & SS_DISABLE) != 0) {
      context.uc_stack = platform::as_signal_stack(thread.signal_stack);
      thread.handler_stack = {};
    }
  } else if (platform::range_of(context.uc_stack) != thread.signal_stack) {
    thread.program_signal_stack = context.uc_stack;
  }
  // The next pause may overwrite it before this thread has woken from this one.
  const platform::BlockedCall seen = thread.blocked_call;
  if (!answer_signal(thread, context)) mend_interrupted_call(thread, seen, context);
}

/// glibc installs its own handler at the first pthread_create, which may come at any time.
bool own_the_signal() {
  const platform::SignalAction present = platform::signal_action(platform::kStopSignal);
  // If our sigaltstack is bypassed, the alternate stack may be a local array whose frame has gone. An embedder's
  // programs expect to be stopped on the stack that they run on, so they are spared that risk.
  const bool on_signal_stack = handlers_are_wrapped() || !has_embedder();
  if (present.handler != on_stop_signal) {
    shared_signal.libc_handler = present.has_handler() ? present.handler : nullptr;
  } else if (((present.flags & SA_ONSTACK) != 0) == on_signal_stack) {
    return true;
  }
  return platform::install_stop_handler(on_stop_signal, on_signal_stack);
}

bool has_answered(const ThreadRecord& thread) {
  const ThreadState state = thread.state;
  return state == ThreadState::held || state == ThreadState::parked;
}

/// This is one try at stopping every thread. Each step gives null, or why it failed.
class Attempt {
 public:
  Attempt(pid_t process, Duration patience) : process_(process), patience_(patience) {}

  const char* run() {
    for (bool listed = false;; listed = true) {
      claim_all();
      if (!awaited_.empty()) {
        if (const char* failure = signal_awaited()) return failure;
        if (const char* failure = wait_for_answers()) return failure;
      }
      // Every known thread has stopped, so none can start another. If the known threads are still alive after the
      // kernel's count, and their number equals it, no thread is unknown.
      const std::optional<std::size_t> count = platform::count_threads();
      if (!count) return __libc_single_threaded != 0 ? nullptr : "/proc is not mounted, so threads cannot be listed";
      registry.remove_if([&](const ThreadRecord& thread) { return is_gone(thread, listed); });
      if (*count == registry.threads().size()) return nullptr;
      if (listed && is_overdue()) return "the threads of the process cannot be listed";
      discover(*count, listed);
    }
  }

 private:
  [[nodiscard]] bool is_gone(const ThreadRecord& thread, bool check_all) const {
    return (check_all || thread.role == ThreadRole::inert) && !platform::thread_exists(process_, thread.id);
  }

  bool is_overdue() {
    if (deadline_ == Instant()) deadline_ = now() + patience_;
    return now() > deadline_;
  }

  void claim_all() {
    awaited_.clear();
    for (ThreadRecord* thread : registry.threads()) {
      if (thread->role != ThreadRole::program) continue;
      for (ThreadState state = thread->state; state == ThreadState::running || state == ThreadState::safe;) {
        const bool is_running = state == ThreadState::running;
        if (!thread->state.compare_exchange_strong(state, is_running ? ThreadState::claimed : ThreadState::held)) {
          continue;
        }
        if (is_running) awaited_.push_back(thread);
        break;
      }
    }
  }

  const char* signal_awaited() {
    if (!own_the_signal()) return "the stop signal's handler cannot be installed";
    const char* failure = nullptr;
    // Those on a processor come first, so that they stop while we ask the kernel what the others are waiting in.
    ThreadRecord** waiting = std::partition(awaited_.begin(), awaited_.end(), [&](ThreadRecord* thread) {
      if (platform::thread_is_off_processor(thread->id)) return false;
      if (!send(*thread, false)) failure = kCannotSend;
      return true;
    });
    for (; waiting != awaited_.end(); ++waiting) {
      if (!send(**waiting, true)) failure = kCannotSend;
    }
    return failure;
  }

  bool send(ThreadRecord& thread, bool may_be_blocked) const {
    // Signals would pile up for a thread that blocks them, but the last one may also have been lost.
    const bool in_flight = thread.signal_in_flight.exchange(true);
    thread.unanswered = in_flight ? thread.unanswered + 1 : 0;
    long result = 0;
    if (!in_flight)
      thread.blocked_call = may_be_blocked ? platform::blocked_call_of(thread.id) : platform::BlockedCall{};
    if (!in_flight || std::has_single_bit(thread.unanswered))
      result = platform::send_stop(process_, thread.id, &thread);
    if (result != 0) thread.signal_in_flight = false;
    if (result == -ESRCH) thread.role = ThreadRole::inert;
    ThreadState claimed = ThreadState::claimed;
    thread.state.compare_exchange_strong(claimed, ThreadState::signalled);
    return result == 0 || result == -ESRCH;
  }

  bool all_answered() {
    while (!awaited_.empty() && (awaited_.back()->role != ThreadRole::program || has_answered(*awaited_.back()))) {
      awaited_.pop_back();
    }
    return awaited_.empty();
  }

  const char* wait_for_answers() {
    for (const Instant end = now() + kSpin; now() < end; platform::spin_pause()) {
      if (all_answered()) return nullptr;
    }
    pause_signals.collector_sleeps = true;
    for (Duration sleep = kFirstSleep;;) {
      const std::uint32_t seen = pause_signals.answers;
      if (all_answered() || is_overdue()) break;
      platform::futex_wait(pause_signals.answers, seen, sleep);
      if (pause_signals.answers != seen) continue;
      // A thread that exits never handles its signal.
      for (ThreadRecord* thread : awaited_) {
        if (has_answered(*thread)) continue;
        if (!platform::thread_exists(process_, thread->id) || platform::thread_is_zombie(thread->id)) {
          thread->role = ThreadRole::inert;
        }
      }
      sleep = std::min(2 * sleep, kLongestSleep);
    }
    pause_signals.collector_sleeps = false;
    return all_answered() ? nullptr : kNoAnswer;
  }

  void consider(pid_t id) const {
    if (registry.find(id) != nullptr || !platform::thread_exists(process_, id)) return;
    registry.add(id).role = platform::thread_is_kernel_worker(id) ? ThreadRole::inert : ThreadRole::program;
  }

  void discover(std::size_t count, bool listed) {
    const std::size_t known = registry.threads().size();
    platform::list_threads([&](pid_t id) { consider(id); });
    if (!listed || registry.threads().size() != known) return;
    // No descriptor is free, or /proc shows another namespace's ids. New ids follow closely on known ones.
    constexpr pid_t kProbes = 4096;
    pid_t newest = process_;
    for (const ThreadRecord* thread : registry.threads()) newest = std::max(newest, thread->id);
    const pid_t end = probed_ + kProbes;
    for (; probed_ < end && registry.threads().size() < count; ++probed_) {
      consider(process_ + probed_);
      consider(newest + probed_);
    }
  }

  static constexpr const char* kCannotSend = "the stop signal cannot be sent; is RLIMIT_SIGPENDING used up?";

  pid_t process_;
  Duration patience_;
  /// These threads have been claimed, and may not have answered yet.
  platform::OwnVector<ThreadRecord*>& awaited_ = pause_state.awaited;
  Instant deadline_;
  pid_t probed_ = 0;
};

void describe_stopped() {
  pause_state.stopped.clear();
  for (ThreadRecord* thread : registry.threads()) {
    if (thread->role != ThreadRole::program) continue;
    if (thread->signal_frame != nullptr) {
      pause_state.stopped.push_back({thread->id, true, thread->signal_frame, {}, thread->stack, 0});
      continue;
    }
    if (thread->site != nullptr && std::exchange(thread->described_ticket, thread->ticket) != thread->ticket) {
      thread->site->describe(thread->context);
    }
    pause_state.stopped.push_back(
        {thread->id, false, &thread->context, thread->arguments, thread->stack, thread->ticket});
  }
}

/// Without this, pauses that follow each other closely could keep a thread from ever running.
void let_sleepers_wake() {
  if (pause_signals.sleepers == 0) return;
  for (const Instant end = now() + 200us; pause_signals.sleepers != 0 && now() < end;) platform::yield_processor();
}

}  // namespace

void keep_stop_signal() {
  if (shared_signal.is_ours_for_good) return;
  const bool libc_has_installed = __libc_single_threaded == 0;
  own_the_signal();
  if (libc_has_installed) shared_signal.is_ours_for_good = true;
}

const char* stop_world() {
  GLEANER_CHECK(holds_collector_lock(), "only the holder of the collector lock stops the world");
  GLEANER_CHECK(!can_be_stopped(), "the thread that stops the world must not be stopped with it");
  const char* failure = nullptr;
  for (const Duration patience : kPatience) {
    let_sleepers_wake();
    registry.lock().lock();
    const pid_t process = registry.check_process();
    if (process == 0) {
      registry.lock().unlock();
      return "the caller is the child of a vfork";
    }
    failure = Attempt(process, patience).run();
    if (failure == nullptr) {
      pause_state.last_stop_timed_out = false;
      describe_stopped();
      set_in_pause(true);
      return nullptr;
    }
    // A thread that has never answered is not worth the full wait at every collection.
    const bool is_hopeless = pause_state.last_stop_timed_out;
    if (patience == kPatience.back()) pause_state.last_stop_timed_out = true;
    resume_world();
    if (is_hopeless) break;
    platform::futex_wait(platform::Futex{0}, 0, kBetweenAttempts);
  }
  return failure;
}

std::span<const StoppedThread> stopped_threads() { return pause_state.stopped.span(); }

void resume_world() {
  GLEANER_CHECK(holds_collector_lock(), "only the holder of the collector lock resumes the world");
  set_in_pause(false);
  for (ThreadRecord* thread : registry.threads()) {
    for (ThreadState state = thread->state; state != ThreadState::running && state != ThreadState::safe;) {
      const ThreadState next = state == ThreadState::held ? ThreadState::safe : ThreadState::running;
      if (thread->state.compare_exchange_strong(state, next)) break;
    }
  }
  pause_state.stopped.clear();
  ++pause_signals.resumptions;
  registry.lock().unlock();
  if (pause_signals.sleepers != 0) platform::futex_wake(pause_signals.resumptions);
}

void for_each_thread_record_root(FunctionRef<void(Range)> visit) {
  GLEANER_CHECK(is_in_pause(), "the records are roots only while their threads are stopped");
  pause_state.record_words.clear();
  for (const ThreadRecord* thread : registry.threads()) {
    if (thread->role != ThreadRole::program) continue;
    if (const Address stack = Address::of(thread->program_signal_stack.ss_sp))
      pause_state.record_words.push_back(stack.value());
    for (const DeferredSignal& deferred : std::span(thread->deferred).first(thread->deferred_count)) {
      pause_state.record_words.push_back(Address::of(deferred.info.si_ptr).value());
    }
    // One of the program's handlers may be running on our signal stack.
    const Address pointer =
        platform::stack_pointer(thread->signal_frame != nullptr ? *thread->signal_frame : thread->context);
    if (thread->signal_stack.contains(pointer)) {
      visit(Range{pointer.down(sizeof(Word)) - platform::kRedZone, thread->signal_stack.end}.within(
          thread->signal_stack));
    }
  }
  ServiceThread::for_each_descriptor([&](Range descriptor) {
    for (Address at = descriptor.begin; at < descriptor.end; at += sizeof(Word)) {
      if (at.load() != 0) pause_state.record_words.push_back(at.load());
    }
  });
  if (!pause_state.record_words.empty())
    visit({Address::of(pause_state.record_words.begin()), Address::of(pause_state.record_words.end())});
}

bool is_room_for_signal_frames(Address address) {
  GLEANER_CHECK(is_in_pause(), "a running thread's stack pointer is not known");
  // The kernel's frame takes 11 KiB with every extension, and ours lie below it.
  constexpr Bytes kDeepest = 16_KiB;
  return std::ranges::any_of(registry.threads(), [&](const ThreadRecord* thread) {
    // The collecting thread has the program's signals blocked.
    if (thread->role != ThreadRole::program || thread == this_thread) return false;
    const Address live = thread->signal_frame != nullptr
                             ? Address::of(thread->signal_frame)
                             : platform::stack_pointer(thread->context) - platform::kRedZone;
    const auto below = [&](Address top, Range stack) {
      return stack.contains(top - 1) && Range{top - kDeepest, top}.within(stack).contains(address);
    };
    const Range alternate = platform::range_of(thread->program_signal_stack);
    return below(alternate.contains(live) ? live : alternate.end, alternate) || below(live, thread->stack) ||
           below(live, thread->signal_stack);
  });
}

void lock_registry_for_fork() {
  GLEANER_CHECK(holds_collector_lock() && is_in_no_stop(), "a fork takes the collector lock first, in a NoStop");
  registry.lock().lock();
}

void unlock_registry_after_fork(bool in_child) {
  if (in_child) {
    registry.check_process();
    drop_deferred_handlers();
    pause_signals.sleepers = 0;
  }
  registry.lock().unlock();
}

}  // namespace gleaner::runtime
