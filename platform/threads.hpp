// The process's threads as the kernel sees them. Nothing here allocates, locks or changes errno.
#pragma once

#include <sys/types.h>

#include <array>
#include <optional>

#include "platform/function_ref.hpp"
#include "platform/signals.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

pid_t process_id();
pid_t current_thread_id();
/// Gives zero once the thread has exited.
pid_t thread_id_of(pthread_t thread);

/// Counts zombies and the kernel's workers too. Gives nothing without /proc. Callers must serialise this and
/// list_threads().
std::optional<std::size_t> count_threads();
/// Does the same without the kept folder, so any thread may call it. Gives zero without /proc.
std::size_t count_threads_by_path();
/// Passes nothing unless count_threads() could open /proc/self/task.
void list_threads(FunctionRef<void(pid_t)> visit);

/// Gives true until the kernel has removed the thread, so also for a zombie.
bool thread_exists(pid_t process, pid_t thread);
/// Says whether `id` names this process or one of its threads.
bool is_own_thread(pid_t id);
/// A zombie has let go of the address space, and will never run the program's code again.
bool thread_is_zombie(pid_t thread);
/// Says whether it is one of io_uring's or vhost's threads, which never run in user mode.
bool thread_is_kernel_worker(pid_t thread);
/// Says whether the thread exists and is waiting, for an event or for a processor.
bool thread_is_off_processor(pid_t thread);

struct BlockedCall {
  long number = -1;
  std::array<Word, 6> arguments{};
  Address stack_pointer;
  Address return_address;
};
/// Gives the system call that a thread sleeps in. Its number is negative if there is none, or the kernel does not say.
BlockedCall blocked_call_of(pid_t thread);

/// Gives the signals that are pending for this thread in particular, or every signal if the kernel does not say.
SignalSet pending_signals_of(pid_t thread);

/// Gives false on a thread made by a bare clone, which has no thread-locals or shares its creator's.
bool has_own_thread_locals();
void name_current_thread(const char* name);

}  // namespace gleaner::platform
