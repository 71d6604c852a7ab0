// The libc functions that we wrap, other than the allocation family, and the way to libc's own definitions.
#pragma once

#include <atomic>
#include <cerrno>

#include "platform/function_ref.hpp"
#include "platform/x86_64/syscall.hpp"

// These calls only wait or move bytes, and take at most six integer or pointer arguments.
// clang-format off
#define GLEANER_BLOCKING_CALLS(X) \
  X(nanosleep) X(clock_nanosleep) X(sleep) X(usleep) X(thrd_sleep) X(pause) X(sigsuspend) X(sigwait) \
  X(poll) X(ppoll) X(__poll_chk) X(__ppoll_chk) X(select) X(pselect) X(epoll_wait) X(epoll_pwait) X(epoll_pwait2) \
  X(sem_wait) X(sem_timedwait) X(sem_clockwait) X(pthread_barrier_wait) X(cnd_wait) X(cnd_timedwait) \
  X(pthread_cond_wait) X(pthread_cond_timedwait) X(pthread_cond_clockwait) \
  X(write) X(writev) X(pwrite) X(pwrite64) X(pwritev) X(pwritev64) X(pwritev2) X(pwritev64v2) X(eventfd_read) \
  X(recv) X(recvfrom) X(recvmsg) X(recvmmsg) X(__recv_chk) X(__recvfrom_chk) \
  X(send) X(sendto) X(sendmsg) X(sendmmsg) X(accept) X(accept4) X(connect) \
  X(sendfile) X(sendfile64) X(splice) X(tee) X(vmsplice) X(copy_file_range) \
  X(fsync) X(fdatasync) X(sync) X(syncfs) X(flock) X(lockf) X(lockf64) X(tcdrain) \
  X(wait) X(waitpid) X(waitid) X(wait3) X(wait4) X(msgrcv) X(msgsnd) X(semop) X(semtimedop) \
  X(mq_receive) X(mq_timedreceive) X(mq_send) X(mq_timedsend)

// These calls block too, but their wrappers do more.
#define GLEANER_WAITING_CALLS(X) \
  X(read) X(readv) X(pread) X(pread64) X(preadv) X(preadv64) X(preadv2) X(preadv64v2) \
  X(__read_chk) X(__pread_chk) X(__pread64_chk) \
  X(sigwaitinfo) X(sigtimedwait) X(pthread_join) X(pthread_timedjoin_np) X(pthread_clockjoin_np) X(thrd_join) X(syscall)

// These are all the others. syscall must come last, since its pointer shows that all have been found.
#define GLEANER_OTHER_CALLS(X) \
  X(sigaction) X(__sigaction) X(signal) X(bsd_signal) X(ssignal) X(sysv_signal) X(__sysv_signal) X(sigset) \
  X(sigqueue) X(pthread_sigqueue) X(pthread_create) X(thrd_create) X(makecontext) \
  X(clone) X(unshare) X(setns) X(setuid) X(setgid) X(seteuid) X(setegid) X(setreuid) X(setregid) X(setresuid) \
  X(setresgid) X(setgroups) X(initgroups) X(_Fork) X(process_vm_writev) X(chroot) X(pivot_root) \
  X(dlopen) X(dlmopen) X(prctl) X(setrlimit) X(setrlimit64) X(prlimit) X(prlimit64) \
  X(epoll_ctl) X(close) X(timer_create) X(timer_delete) X(mq_notify) X(mq_close) X(getaddrinfo_a) \
  X(aio_read) X(aio_write) X(aio_fsync) X(aio_return) X(lio_listio) \
  X(aio_read64) X(aio_write64) X(aio_fsync64) X(aio_return64) X(lio_listio64) GLEANER_WAITING_CALLS(X)
// clang-format on

/// Starts the definition of an exported wrapper. In C++ it has another name, which keeps it clear of libc's headers.
#define GLEANER_WRAP(Result, name, ...)                                          \
  [[gnu::visibility("default")]] Result wrap_##name(__VA_ARGS__) __asm__(#name); \
  Result wrap_##name(__VA_ARGS__)

/// Gives the definition that a wrapper displaces.
#define GLEANER_NEXT(name) gleaner::entry::next_function<decltype(wrap_##name)>(gleaner::entry::gleaner_next_##name)

namespace gleaner::entry {

/// It is null until gleaner_find_next_functions() has run. Any number of threads may run that, and store the same
/// values.
using NextFunction = std::atomic<void*>;

#pragma GCC visibility push(hidden)
extern "C" {
#define GLEANER_DECLARE_NEXT(name) extern constinit NextFunction gleaner_next_##name;
GLEANER_BLOCKING_CALLS(GLEANER_DECLARE_NEXT)
GLEANER_OTHER_CALLS(GLEANER_DECLARE_NEXT)
#undef GLEANER_DECLARE_NEXT

/// Finds them all at once, as the library loads or at the first call before that: dlsym is no use in a signal handler.
void gleaner_find_next_functions();
}
#pragma GCC visibility pop

template <class Function>
Function* next_function(const NextFunction& next) {
  if (next.load(std::memory_order_relaxed) == nullptr) gleaner_find_next_functions();
  return reinterpret_cast<Function*>(next.load(std::memory_order_relaxed));
}

/// Makes a blocking call to the next definition, in a safe region if that is of use and safe.
long block(FunctionRef<long()> call);
/// This says whether the process's `free` is ours. It is set together with the next functions.
inline constinit std::atomic<bool> malloc_is_ours{false};
inline bool serves_malloc() { return malloc_is_ours.load(std::memory_order_relaxed); }

/// Turns the kernel's result into libc's.
inline long with_errno(long result) {
  if (!platform::failed(result)) return result;
  errno = static_cast<int>(-result);
  return -1;
}

}  // namespace gleaner::entry
