// Threads and fork. The runtime stops and scans every thread and every stack unasked, so registration is only
// remembered, for the answers that depend on it.

#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "compat/layer.hpp"
#include "gleaner/safe_region.hpp"
#include "platform/signals.hpp"

extern "C" {
int GC_parallel = 0;
char* GC_stackbottom = nullptr;
}

namespace gleaner::libgc {
namespace {

using Work = void* (*)(void*);

struct StackBase {
  void* cold_end;
};

enum class Registration : std::uint8_t { unknown, registered, unregistered };

struct Thread {
  Registration registration;
  /// Empty until it is needed.
  Range stack;
  /// What the program has said of the stack that it runs on.
  void* declared_end;
};
constinit thread_local Thread this_thread{};

struct Launch {
  Work work;
  void* argument;
};

void* run_registered(void* block) {
  const Launch launch = *static_cast<Launch*>(block);
  // The block stays a root after it is freed, if malloc is not ours.
  explicit_bzero(block, sizeof launch);
  std::free(block);
  this_thread.registration = Registration::registered;
  return launch.work(launch.argument);
}

bool is_registered() {
  if (this_thread.registration == Registration::unknown) return gettid() == getpid();
  return this_thread.registration == Registration::registered;
}

}  // namespace

Range own_stack() {
  pthread_attr_t attributes;
  if (this_thread.stack.empty() && pthread_getattr_np(pthread_self(), &attributes) == 0) {
    void* start = nullptr;
    Bytes size = 0;
    pthread_attr_getstack(&attributes, &start, &size);
    pthread_attr_destroy(&attributes);
    this_thread.stack = Range::sized(Address::of(start), size);
  }
  return this_thread.stack;
}

GLEANER_EXPORT void GC_start_mark_threads() {
  ensure_started();
  abi::gleaner_libgc_start_workers();
  GC_parallel = static_cast<int>(abi::gleaner_libgc_usage().workers) - 1;
}
GLEANER_EXPORT int GC_get_parallel() { return GC_parallel; }

/// The markers start by themselves once the heap is big enough to need them.
GLEANER_EXPORT void GC_allow_register_threads() {
  ensure_started();
  GC_parallel = static_cast<int>(abi::gleaner_libgc_usage().workers) - 1;
}

GLEANER_EXPORT int GC_thread_is_registered() { return is_registered() ? 1 : 0; }
GLEANER_EXPORT int GC_register_my_thread(const StackBase* base) {
  if (is_registered()) return kDuplicate;
  this_thread.registration = Registration::registered;
  this_thread.declared_end = base->cold_end;
  return kSuccess;
}
GLEANER_EXPORT int GC_unregister_my_thread() {
  this_thread.registration = Registration::unregistered;
  return kSuccess;
}
GLEANER_EXPORT void GC_register_altstack(void* /*stack*/, Bytes /*size*/, void* /*other*/, Bytes /*other_size*/) {}

GLEANER_EXPORT int GC_get_stack_base(StackBase* base) {
  base->cold_end = own_stack().end.as();
  return base->cold_end != nullptr ? kSuccess : kUnimplemented;
}
GLEANER_EXPORT void* GC_get_my_stackbottom(StackBase* base) {
  base->cold_end = this_thread.declared_end != nullptr ? this_thread.declared_end : own_stack().end.as();
  return &this_thread;
}
GLEANER_EXPORT void GC_set_stackbottom(Thread* thread, const StackBase* base) {
  (thread != nullptr ? *thread : this_thread).declared_end = base->cold_end;
  if (!is_started) GC_stackbottom = static_cast<char*>(base->cold_end);
}
GLEANER_EXPORT void* GC_call_with_stack_base(void* (*work)(StackBase*, void*), void* argument) {
  StackBase base{&base};
  return work(&base, argument);
}

GLEANER_EXPORT void* GC_do_blocking(Work work, void* argument) {
  void* result = nullptr;
  safe_region([&] { result = work(argument); });
  return result;
}
GLEANER_EXPORT void* GC_call_with_gc_active(Work work, void* argument) {
  abi::gleaner_libgc_leave_safe_region();
  return work(argument);
}

GLEANER_EXPORT int GC_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, Work work, void* argument) {
  GC_allow_register_threads();
  auto* launch = static_cast<Launch*>(std::malloc(sizeof(Launch)));
  if (launch == nullptr) return EAGAIN;
  *launch = {work, argument};
  const int error = pthread_create(thread, attributes, run_registered, launch);
  if (error != 0) std::free(launch);
  return error;
}
GLEANER_EXPORT int GC_pthread_join(pthread_t thread, void** result) { return pthread_join(thread, result); }
GLEANER_EXPORT int GC_pthread_detach(pthread_t thread) { return pthread_detach(thread); }
GLEANER_EXPORT int GC_pthread_cancel(pthread_t thread) { return pthread_cancel(thread); }
GLEANER_EXPORT void GC_pthread_exit(void* result) { pthread_exit(result); }
GLEANER_EXPORT void* GC_dlopen(const char* path, int mode) { return dlopen(path, mode); }

// glibc lets no program block the signal that stops threads, and none is needed to resume them. So there is no signal
// to keep open, and no use for a suggested one.
GLEANER_EXPORT int GC_pthread_sigmask(int how, const sigset_t* set, sigset_t* old) {
  return pthread_sigmask(how, set, old);
}
GLEANER_EXPORT int GC_get_suspend_signal() { return platform::kStopSignal; }
GLEANER_EXPORT int GC_get_thr_restart_signal() { return -1; }
GLEANER_EXPORT void GC_set_suspend_signal(int /*signal*/) {}
GLEANER_EXPORT void GC_set_thr_restart_signal(int /*signal*/) {}

// Where the runtime comes after libc, its wrappers are bypassed. It mends interrupted calls without them, but these two
// would fail for the threads that it starts.
GLEANER_EXPORT int unshare(int flags) noexcept { return abi::gleaner_libgc_call_alone(SYS_unshare, flags, 0); }
GLEANER_EXPORT int setns(int file, int kind) noexcept { return abi::gleaner_libgc_call_alone(SYS_setns, file, kind); }

// The runtime's own fork handlers are always installed, and Boehm's contract makes these empty in that case.
GLEANER_EXPORT void GC_set_handle_fork(int /*mode*/) {}
GLEANER_EXPORT void GC_atfork_prepare() {}
GLEANER_EXPORT void GC_atfork_parent() {}
GLEANER_EXPORT void GC_atfork_child() {}

}  // namespace gleaner::libgc
