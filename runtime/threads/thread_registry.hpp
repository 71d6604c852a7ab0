// One record for each thread of the process, whoever created it.
//
// A thread registers itself when it first enters the runtime, and a pause adds the others. Nothing runs when a thread
// exits: its record is dropped once the kernel no longer knows its id.
#pragma once

#include <sys/types.h>
#include <sys/uio.h>
#include <ucontext.h>

#include <array>
#include <atomic>
#include <span>

#include "platform/frames.hpp"
#include "platform/signals.hpp"
#include "platform/sync.hpp"
#include "platform/threads.hpp"

namespace gleaner::runtime {

enum class ThreadRole : std::uint8_t {
  program,
  collector,  // Ours, and never stopped.
  inert,      // A zombie, or a worker of the kernel's.
};

/// Between pauses a program thread is `running` or `safe`. Each change that the thread and the collector could both
/// make is a sequentially consistent compare-and-swap, which also publishes the context.
enum class ThreadState : std::uint8_t {
  running,
  safe,       // In a safe region.
  claimed,    // The collector is about to send the signal. The thread must not block until it has.
  signalled,  // The signal is on its way.
  deferred,   // It arrived in a NoStop, at whose end the thread stops itself.
  held,       // In a safe region during a pause. Becomes `safe` again.
  parked,     // Waits for the pause to end. Becomes `running`.
};

/// One of the program's signals that arrived in a NoStop.
struct DeferredSignal {
  platform::SignalHandler handler;
  siginfo_t info;
  platform::SignalSet handler_mask;
  platform::SignalSet interrupted_mask;
};

struct ThreadRecord {
  std::atomic<ThreadState> state{ThreadState::running};
  /// Set by the collector, and cleared by the handler. It outlasts a pause that was given up.
  std::atomic<bool> signal_in_flight{false};
  /// The thread has this record in `this_thread`. Otherwise it may have no thread-locals at all.
  std::atomic<bool> registered{false};

  // Under the registry's lock.
  ThreadRole role = ThreadRole::program;
  pid_t id = 0;
  ThreadRecord* next = nullptr;
  /// Pauses in a row that found the last signal still in flight.
  unsigned unanswered = 0;
  /// The ticket that `context` was last filled in for.
  std::uint64_t described_ticket = 0;

  // The thread writes these, and the collector reads them while it is held or parked.
  std::uint64_t ticket = 0;
  /// Null in run_as_collector(), which fills in `context` itself.
  const platform::CallSite* site = nullptr;
  std::span<const Word> arguments;
  /// It is in gleaner::safe_region, or has left one by an exception.
  bool runs_own_code_in_region = false;
  /// The buffers of its read() or readv(). A cancelled call leaves them set.
  std::span<const iovec> reading_into;
  /// Not null while it is parked in the handler, or serves a tool from it.
  const ucontext_t* signal_frame = nullptr;
  Range stack;
  /// What the program believes its alternate signal stack to be.
  stack_t program_signal_stack{nullptr, SS_DISABLE, 0};
  /// The same, if the kernel has `signal_stack` in its place and handlers must be moved there. Otherwise empty.
  Range handler_stack;
  std::size_t deferred_count = 0;

  // In own memory, and passed on with the record. Empty until needed, or if memory ran out.
  Range signal_stack;
  Range collector_stack;
  /// The collector writes it before it sends the signal.
  platform::BlockedCall blocked_call;
  ucontext_t context{};
  std::array<DeferredSignal, 16> deferred{};
};

/// Null until the thread has registered.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local ThreadRecord* this_thread;

/// Sets `this_thread`, except in the child of a vfork. The caller is in a NoStop.
void register_this_thread();
/// The caller has registered, blocks the program's signals, and is in no NoStop.
void set_own_role(ThreadRole role);
/// Whether the caller is the child of a vfork, which borrows its parent's memory and thread-locals.
bool is_borrowed_process();
/// The child of a bare fork or clone runs no fork handlers, so it calls this before it has a second thread.
void notice_bare_fork();
/// Whether the records are still the parent's. A pause that they tell of is then the parent's too, and never ends here.
bool is_unnoticed_fork();

/// The rest needs the lock. A pause holds it from start to end.
namespace registry {

platform::Lock& lock();
/// Forgets the parent's threads after a fork. Gives the process id, or zero in the child of a vfork.
pid_t check_process();
std::span<ThreadRecord* const> threads();
ThreadRecord* find(pid_t id);
ThreadRecord& add(pid_t id);
void remove_if(FunctionRef<bool(ThreadRecord&)> is_gone);

}  // namespace registry
}  // namespace gleaner::runtime
