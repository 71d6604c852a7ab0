// Stopping the program's threads.
#pragma once

#include <sys/types.h>
#include <ucontext.h>

#include <atomic>
#include <cstdint>
#include <span>

#include "platform/function_ref.hpp"
#include "platform/units.hpp"
#include "runtime/base/no_stop.hpp"

namespace gleaner::runtime {

/// One program thread during a pause, the collecting thread included if it is one.
struct StoppedThread {
  pid_t id;
  /// The signal stopped it at an arbitrary instruction. `context` is then the signal frame's, with its xsave area.
  /// Otherwise it stands at a call, and only the callee-saved registers in `context` count.
  bool interrupted;
  const ucontext_t* context;
  /// The arguments of the blocking call that it is in.
  std::span<const Word> arguments;
  /// The stack that it was created with, TLS and thread descriptor included. It is empty when unknown.
  Range stack;
  /// This is nonzero in a safe region, and the same in two pauses only if the thread stayed in that region between
  /// them. Other threads and the kernel may still have written to its stack.
  std::uint64_t idle_ticket;
};

/// Runs `body` as the collector: outside any safe region, with the program's signals blocked, errno preserved, and on a
/// stack of our own, so that it leaves no stale words and cannot overflow a fiber. The caller's context is published
/// as in a safe region, so other threads' pauses neither signal nor wait for it, and `body` may wait for them. The
/// thread may take the runtime's locks in `body` only while it holds the collector lock. Calls may nest.
void run_as_collector(FunctionRef<void()> body);

/// Installs the stop signal's handler, by which tools also attach. Call it again after a thread has been created.
void keep_stop_signal();

/// Stops every program thread. Call it in run_as_collector() or on a collector thread, holding the collector lock.
/// Gives null, or why the world could not be stopped, in which case every thread is running again.
const char* stop_world();
std::span<const StoppedThread> stopped_threads();
void resume_world();

/// Passes what only the threads' records hold, such as alternate stacks and the values of deferred signals. The world
/// must be stopped.
void for_each_thread_record_root(FunctionRef<void(Range)> visit);

/// Says whether `address` lies where a stopped thread would take a signal. Such memory is dead, and may change during
/// the pause, since a signal's frame is written before the thread waits.
bool is_room_for_signal_frames(Address address);

/// The caller holds the collector lock, in a NoStop.
void lock_registry_for_fork();
/// In the child this also forgets every other thread.
void unlock_registry_after_fork(bool in_child);

}  // namespace gleaner::runtime
