#include "platform/spare_descriptor.hpp"

#include <sched.h>

#include <cerrno>

#include "platform/descriptor.hpp"
#include "platform/seccomp.hpp"
#include "platform/signals.hpp"
#include "platform/sync.hpp"
#include "platform/threads.hpp"
#include "platform/x86_64/bare_threads.hpp"
#include "platform/x86_64/syscall.hpp"
#include "platform/x86_64/valgrind.hpp"

namespace gleaner::platform {
namespace {

using Body = FunctionRef<void()>;

/// Runs `body` on a thread that has a copy of the descriptor table and borrows the caller's thread-locals. Gives the
/// thread's id once it has exited, or a negated errno.
long run_with_own_table(const Body& body) {
  constexpr long kFlags = CLONE_VM | CLONE_FS | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | CLONE_VFORK;
  if (!seccomp::permits({SYS_clone, {kFlags}}) || !seccomp::permits({SYS_exit})) return -EPERM;
  return clone_on_this_stack(kFlags, body);
}

}  // namespace

long with_spare_descriptor(const char* path, FunctionRef<long(int)> read) {
  long result = -EMFILE;
  if (valgrind::is_running()) return result;  // Valgrind aborts at such a clone.
  const SignalSet mask = set_signal_mask(~SignalSet{0});
  const long thread = run_with_own_table([&] {
    raw_syscall(SYS_close, 0);  // This frees the one number that is under any limit.
    result = open_for_reading(path);
    if (result >= 0) result = read(static_cast<int>(result));
  });
  set_signal_mask(mask);
  // Until it is gone it holds the program's files open, and a pause would count it.
  while (thread > 0 && is_own_thread(static_cast<pid_t>(thread))) yield_processor();
  return result;
}

}  // namespace gleaner::platform
