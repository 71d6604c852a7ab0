// The calls that start and join threads, and those that would notice ours.

#include <pthread.h>
#include <sched.h>
#include <threads.h>

#include "entry/libc.hpp"
#include "platform/own_memory.hpp"
#include "platform/x86_64/wrapper_stubs.hpp"
#include "runtime/roots/held_values.hpp"
#include "runtime/threads/program_signals.hpp"
#include "runtime/threads/safe_region.hpp"
#include "runtime/threads/service_thread.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::entry {
namespace {

using runtime::Holder;
using runtime::NoStop;

/// This lies in the runtime's own memory, so that the thread's descriptor does not keep the argument alive for as long
/// as the thread exists.
template <class Result>
struct Launch {
  Result (*function)(void*);
  void* argument;
  /// This is empty unless the program supplied the stack.
  Range stack;

  static Launch* make(Result (*function)(void*), void* argument, Range stack) {
    runtime::notice_bare_fork();
    const NoStop no_stop;
    auto* launch = platform::own_new<Launch>(Launch{function, argument, stack});
    runtime::hold_value(Holder::starting_thread, Address::of(launch).value(), {Address::of(argument).value()});
    return launch;
  }

  void discard() {
    const NoStop no_stop;
    runtime::release_value(Holder::starting_thread, Address::of(this).value());
    platform::own_free(this, sizeof *this);
  }

  /// Registers the thread before it can move to a fiber, which gives it the stack that it takes the stop signal on.
  [[gnu::noinline]] void arrive() {
    const NoStop no_stop;
    if (!stack.empty() && runtime::this_thread != nullptr) runtime::this_thread->stack = stack;
    discard();
  }

  static Result run(void* self) {
    auto* launch = static_cast<Launch*>(self);
    Result (*const start)(void*) = launch->function;
    void* const given = launch->argument;
    launch->arrive();
    return start(given);
  }
};

Range supplied_stack(const pthread_attr_t* attributes) {
  void* begin = nullptr;
  Bytes size = 0;
  if (attributes != nullptr) pthread_attr_getstack(attributes, &begin, &size);
  const Range stack = Range::sized(Address::of(begin), size);
  return stack.empty() ? Range{} : stack;  // With only a size set, it ends at zero.
}

/// A join may unmap cached stacks, which a safe region must not. But glibc first frees their tables of thread-locals,
/// and our `free` ends the region. With another allocator the thread becomes idle at its first pause instead.
int join(FunctionRef<long()> call) { return static_cast<int>(serves_malloc() ? block(call) : call()); }

int alone(FunctionRef<int()> call) {
  int result = 0;
  runtime::ServiceThread::without_any(true, [&] { result = call(); });
  return result;
}

/// The child starts inside alone() and never comes back out, so it restores the signal mask itself.
struct ClonedProcess {
  int (*function)(void*);
  void* argument;
  platform::SignalSet mask;

  static int run(void* self) {
    const ClonedProcess child = *static_cast<const ClonedProcess*>(self);
    platform::set_signal_mask(child.mask);
    return child.function(child.argument);
  }
};

}  // namespace

GLEANER_WRAP(int, pthread_create, pthread_t* thread, const pthread_attr_t* attributes, void* (*function)(void*),
             void* argument) {
  auto* launch = Launch<void*>::make(function, argument, supplied_stack(attributes));
  const int error = GLEANER_NEXT(pthread_create)(thread, attributes, Launch<void*>::run, launch);
  runtime::keep_stop_signal();
  if (error != 0) launch->discard();
  return error;
}

GLEANER_WRAP(int, thrd_create, thrd_t* thread, thrd_start_t function, void* argument) {
  auto* launch = Launch<int>::make(function, argument, {});
  const int status = GLEANER_NEXT(thrd_create)(thread, Launch<int>::run, launch);
  runtime::keep_stop_signal();
  if (status != thrd_success) launch->discard();
  return status;
}

GLEANER_WRAP(int, pthread_join, pthread_t thread, void** result) {
  return join([&] { return GLEANER_NEXT(pthread_join)(thread, result); });
}

GLEANER_WRAP(int, pthread_timedjoin_np, pthread_t thread, void** result, const timespec* limit) {
  return join([&] { return GLEANER_NEXT(pthread_timedjoin_np)(thread, result, limit); });
}

GLEANER_WRAP(int, pthread_clockjoin_np, pthread_t thread, void** result, clockid_t clock, const timespec* limit) {
  return join([&] { return GLEANER_NEXT(pthread_clockjoin_np)(thread, result, clock, limit); });
}

GLEANER_WRAP(int, thrd_join, thrd_t thread, int* result) {
  return join([&] { return GLEANER_NEXT(thrd_join)(thread, result); });
}

GLEANER_WRAP(int, clone, int (*function)(void*), void* stack, int flags, void* argument, pid_t* parent_id, void* locals,
             pid_t* child_id) {
  const auto call = [&](int (*start)(void*), void* given) {
    return GLEANER_NEXT(clone)(start, stack, flags, given, parent_id, locals, child_id);
  };
  // No fork handler runs, so the copy must not catch a thread of ours halfway through something.
  if ((flags & CLONE_VM) == 0 && function != nullptr) {
    ClonedProcess child{function, argument, platform::signal_mask()};
    return alone([&] { return call(ClonedProcess::run, &child); });
  }
  if ((flags & CLONE_SETTLS) != 0) return call(function, argument);
  runtime::renounce_regions();
  const int result = call(function, argument);
  if (result < 0 || (flags & CLONE_VFORK) != 0) runtime::resume_regions();
  return result;
}

GLEANER_WRAP(pid_t, _Fork, void) {
  // Joining our threads takes locks that the interrupted code may hold.
  if (runtime::is_in_program_handler()) return GLEANER_NEXT(_Fork)();
  return alone([] { return GLEANER_NEXT(_Fork)(); });
}

extern "C" {
[[gnu::used]] void gleaner_before_vfork() { runtime::renounce_regions(); }
[[gnu::used]] long gleaner_after_vfork(long result) {
  runtime::resume_regions();
  return with_errno(result);
}
}
GLEANER_VFORK_STUB(vfork, gleaner_before_vfork, gleaner_after_vfork)
GLEANER_VFORK_STUB(__vfork, gleaner_before_vfork, gleaner_after_vfork)

// The kernel refuses some of these to a process with threads. glibc repeats the others on every thread, and aborts if
// the results differ, as they do once the program has changed its own thread's capabilities.
#define GLEANER_WRAP_ALONE(name)                                            \
  GLEANER_WRAP(int, name, Word first, Word second, Word third) {            \
    return alone([&] { return GLEANER_NEXT(name)(first, second, third); }); \
  }
GLEANER_WRAP_ALONE(unshare)
GLEANER_WRAP_ALONE(setns)
GLEANER_WRAP_ALONE(setuid)
GLEANER_WRAP_ALONE(setgid)
GLEANER_WRAP_ALONE(seteuid)
GLEANER_WRAP_ALONE(setegid)
GLEANER_WRAP_ALONE(setreuid)
GLEANER_WRAP_ALONE(setregid)
GLEANER_WRAP_ALONE(setresuid)
GLEANER_WRAP_ALONE(setresgid)
GLEANER_WRAP_ALONE(setgroups)
GLEANER_WRAP_ALONE(initgroups)

}  // namespace gleaner::entry
