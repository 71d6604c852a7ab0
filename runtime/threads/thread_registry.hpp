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
#include "platform/own_memory.hpp"
#include "platform/signals.hpp"
#include "platform/sync.hpp"
#include "platform/threads.hpp"

namespace gleaner::runtime {

enum class ThreadRole : std::uint8_t {
  program,
  collector,  // It belongs to the runtime, and is never stopped.
  inert,      // It is a zombie, or one of the kernel's workers.
};

/// Between pauses a program thread is `running` or `safe`. Each change that the thread and the collector could both
/// make is a sequentially consistent compare-and-swap, which also publishes the context.
enum class ThreadState : std::uint8_t {
  running,
  safe,       // It is in a safe region.
  claimed,    // The collector is about to send the signal. The thread must not block until it has.
  signalled,  // The signal is on its way.
  deferred,   // The signal arrived in a NoStop. The thread stops itself when that ends.
  held,       // It is in a safe region during a pause, and becomes `safe` again afterwards.
  parked,     // It waits for the pause to end, and then becomes `running`.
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
  /// The collector sets this, and the handler clears it. It stays set if the pause is abandoned first.
  std::atomic<bool> signal_in_flight{false};
  /// The thread has this record in `this_thread`. Otherwise it may have no thread-locals at all.
  std::atomic<bool> registered{false};

  // The registry's lock guards these.
  ThreadRole role = ThreadRole::program;
  pid_t id = 0;
  ThreadRecord* next = nullptr;
  /// This counts the pauses in a row that found the last signal still in flight.
  unsigned unanswered = 0;
  /// The ticket that `context` was last filled in for.
  std::uint64_t described_ticket = 0;

  // The thread writes these, and the collector reads them while it is held or parked.
  /// This goes up each time that the thread enters a safe region, so an equal value means that it has not run since.
  std::uint64_t ticket = 0;
  /// This is null in run_as_collector(), which fills in `context` itself.
  const platform::CallSite* site = nullptr;
  std::span<const Word> arguments;
  /// The thread is in gleaner::safe_region, or has left one by an exception.
  bool runs_own_code_in_region = false;
  /// The buffers of its read() or readv(). A cancelled call leaves them set.
  std::span<const iovec> reading_into;
  /// This is set while the thread is parked in the stop signal's handler, or serves a tool from there.
  const ucontext_t* signal_frame = nullptr;
  Range stack;
  /// What the program believes its alternate signal stack to be.
  stack_t program_signal_stack{nullptr, SS_DISABLE, 0};
  /// This is the same stack if handlers must be moved to it, because the kernel has `signal_stack` in its place.
  /// Otherwise it is empty.
  Range handler_stack;
  std::size_t deferred_count = 0;

  // These lie in the runtime's own memory, and are reused with the record. Each is empty until it is needed, or if
  // memory ran out.
  Range signal_stack;
  Range collector_stack;
  /// The collector writes it before it sends the signal.
  platform::BlockedCall blocked_call;
  ucontext_t context{};
  std::array<DeferredSignal, 16> deferred{};
};

/// This is null until the thread has registered.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local ThreadRecord* this_thread;

/// Sets `this_thread`, except in the child of a vfork. The caller is in a NoStop.
void register_this_thread();
/// The caller has registered, blocks the program's signals, and is in no NoStop.
void set_own_role(ThreadRole role);
/// The child of a bare fork or clone runs no fork handlers, so it calls this before it has a second thread.
void notice_bare_fork();

/// The records, by thread id. Every method needs the lock, unless it says otherwise. A pause holds the lock from start
/// to end.
class ThreadRegistry {
 public:
  platform::Lock& lock() { return lock_; }
  [[nodiscard]] std::span<ThreadRecord* const> threads() const { return records_.span(); }
  ThreadRecord* find(pid_t id);
  ThreadRecord& add(pid_t id);
  void remove_if(FunctionRef<bool(ThreadRecord&)> is_gone);
  /// Drops the records of threads that have exited, whenever the number of records has doubled.
  void prune();

  /// Forgets the parent's threads after a fork. Gives the process id, or zero in the child of a vfork.
  pid_t check_process();
  // These two need no lock.
  /// Says whether the caller is the child of a vfork, which borrows its parent's memory and thread-locals.
  [[nodiscard]] bool is_borrowed() const;
  /// Says whether the records are still those of the parent process. If they show a pause, that is the parent's too,
  /// and never ends here.
  [[nodiscard]] bool is_stale() const;

 private:
  ThreadRecord*& bucket(pid_t id) { return buckets_[static_cast<std::size_t>(id) % buckets_.size()]; }
  void link(ThreadRecord& record, pid_t id);
  void unlink(const ThreadRecord& record);
  void recycle(ThreadRecord& record);
  void forget_parent();

  platform::Lock lock_;
  platform::OwnVector<ThreadRecord*> records_;
  std::array<ThreadRecord*, 509> buckets_{};
  ThreadRecord* spare_records_ = nullptr;
  std::size_t size_after_pruning_ = 0;
  std::uint64_t first_ticket_ = 0;
  // These two are also read without the lock. They publish no other data.
  std::atomic<pid_t> process_{0};
  std::atomic<std::uint64_t> generation_{0};
};

extern constinit ThreadRegistry registry;

/// Says whether the caller is the child of a vfork.
inline bool is_borrowed_process() { return registry.is_borrowed(); }

}  // namespace gleaner::runtime
