// Registering threads, their stacks, and fork.

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <new>

#include "compat/thread_list.hpp"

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

using ThreadEventCallback = void (*)(Event, pthread_t);
using StackCorrector = void (*)(void** stack_pointer, pthread_t);

struct Thread {
  /// It is empty until it is needed.
  Range stack;
  /// What the program has said of the stack that it runs on.
  void* declared_end;
};
constinit thread_local Thread this_thread{};

struct ThreadHooks {
  std::atomic<ThreadEventCallback> on_event{nullptr};
  std::atomic<StackCorrector> corrector{nullptr};
  /// Its destructor ends a thread's registration.
  pthread_key_t exit_key = 0;
};
constinit ThreadHooks thread_hooks;

/// Gives null if there is no memory. malloc is called without the lock, since a suspended thread may be inside it.
ThreadRecord* new_record() {
  void* memory = nullptr;
  {
    const AllocationLocked locked;
    memory = thread_list.take_spare();
  }
  if (memory == nullptr) memory = std::malloc(sizeof(ThreadRecord));
  return memory != nullptr ? new (memory) ThreadRecord{} : nullptr;
}

void adopt_record(ThreadRecord& record) {
  record.stack = own_stack();
  record.kernel_id = gettid();
  pthread_setspecific(thread_hooks.exit_key, &record);
  own_record = &record;
}

void register_caller() {
  ThreadRecord* record = new_record();
  if (record == nullptr) fail("there is no memory to register a thread");
  record->id = pthread_self();
  adopt_record(*record);
  const AllocationLocked locked;
  thread_list.add(*record);
}

void unregister_caller(void* /*record*/) {
  if (own_record == nullptr) return;
  const AllocationLocked locked;
  ThreadRecord& record = *std::exchange(own_record, nullptr);
  record.has_ended = true;
  if (!record.awaits_join) thread_list.remove(record);
}

void* run_registered(void* block) {
  auto& record = *static_cast<ThreadRecord*>(block);
  adopt_record(record);
  set_at_rest(false);
  // The record is a root, and must not keep the argument.
  return record.work(std::exchange(record.argument, nullptr));
}

void* call_with_rest(bool at_rest, Work work, void* argument) {
  const bool was_at_rest = set_at_rest(at_rest);
  void* result = work(argument);
  set_at_rest(was_at_rest);
  return result;
}

/// Calls `give_up`, which joins or detaches the thread. If that works, its record goes as soon as it has ended.
template <class GiveUp>
int stop_awaiting(pthread_t id, GiveUp give_up) {
  ThreadRecord* record = nullptr;
  {
    // Afterwards the id may belong to a new thread.
    const AllocationLocked locked;
    record = thread_list.find(id);
    if (record != nullptr && !record->awaits_join) record = nullptr;
    if (record != nullptr) record->is_being_joined = true;
  }
  const int error = give_up();
  if (record == nullptr) return error;
  const AllocationLocked locked;
  record->is_being_joined = false;
  record->awaits_join = error != 0;
  if (error == 0 && record->has_ended) thread_list.remove(*record);
  return error;
}

}  // namespace

constinit ThreadList thread_list;
constinit thread_local ThreadRecord* own_record = nullptr;

void ThreadList::add(ThreadRecord& record) {
  // The program may have joined the last thread with this id without telling us.
  if (ThreadRecord* old = find(record.id); old != nullptr && old->has_ended && !old->is_being_joined) remove(*old);
  record.next = std::exchange(first_, &record);
}

void ThreadList::remove(ThreadRecord& record) {
  ThreadRecord** link = &first_;
  while (*link != &record) link = &(*link)->next;
  *link = record.next;
  keep_spare(record);
}

ThreadRecord* ThreadList::find(pthread_t id) const {
  ThreadRecord* record = first_;
  while (record != nullptr && record->id != id) record = record->next;
  return record;
}

void register_first_thread() {
  if (pthread_key_create(&thread_hooks.exit_key, unregister_caller) != 0) fail("there is no thread-specific key left");
  pthread_atfork(nullptr, nullptr, [] {
    thread_list.keep_only(own_record);
    forget_suspensions();
    forget_other_finalizing_threads();
    if (own_record != nullptr) own_record->kernel_id = gettid();
  });
  register_caller();
}

void report_thread_event(Event event) {
  const ThreadEventCallback callback = thread_hooks.on_event;
  if (callback == nullptr) return;
  thread_list.for_each_living([&](const ThreadRecord& thread) {
    if (&thread != own_record) callback(event, thread.id);
  });
}

void push_corrected_stacks() {
  const StackCorrector correct = thread_hooks.corrector;
  if (correct == nullptr) return;
  thread_list.for_each_living([&](const ThreadRecord& thread) {
    void* const seen = abi::gleaner_libgc_stack_pointer(thread.kernel_id);
    if (seen == nullptr) return;
    void* corrected = seen;
    correct(&corrected, thread.id);
    if (corrected == seen || !thread.stack.contains(Address::of(corrected))) return;
    // The lower part of the first thread's stack is not mapped until it is used, and so holds nothing.
    Address low = thread.stack.end.down(kPageBytes);
    unsigned char is_resident = 0;
    while (low > Address::of(corrected) && mincore((low - kPageBytes).as(), kPageBytes, &is_resident) == 0)
      low = low - kPageBytes;
    abi::gleaner_libgc_scan({std::max(low, Address::of(corrected)), thread.stack.end});
  });
}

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

GLEANER_EXPORT void GC_set_on_thread_event(ThreadEventCallback callback) { thread_hooks.on_event = callback; }
GLEANER_EXPORT ThreadEventCallback GC_get_on_thread_event() { return thread_hooks.on_event; }
GLEANER_EXPORT void GC_set_sp_corrector(StackCorrector corrector) { thread_hooks.corrector = corrector; }
GLEANER_EXPORT StackCorrector GC_get_sp_corrector() { return thread_hooks.corrector; }

GLEANER_EXPORT int GC_thread_is_registered() {
  ensure_started();
  return own_record != nullptr ? 1 : 0;
}
GLEANER_EXPORT int GC_register_my_thread(const StackBase* base) {
  if (GC_thread_is_registered() != 0) return kDuplicate;
  this_thread.declared_end = base->cold_end;
  register_caller();
  return kSuccess;
}
GLEANER_EXPORT int GC_unregister_my_thread() {
  unregister_caller(nullptr);
  return kSuccess;
}
/// The runtime finds each thread's alternate stack by itself.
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

/// Pauses still stop the thread. The function may unmap memory, if only by calling free, and a pause reads all memory.
GLEANER_EXPORT void* GC_do_blocking(Work work, void* argument) { return call_with_rest(true, work, argument); }
GLEANER_EXPORT void* GC_call_with_gc_active(Work work, void* argument) { return call_with_rest(false, work, argument); }

GLEANER_EXPORT int GC_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, Work work, void* argument) {
  GC_allow_register_threads();
  ThreadRecord* record = new_record();
  if (record == nullptr) return EAGAIN;
  int detach_state = PTHREAD_CREATE_JOINABLE;
  if (attributes != nullptr) pthread_attr_getdetachstate(attributes, &detach_state);
  record->awaits_join = detach_state == PTHREAD_CREATE_JOINABLE;
  record->work = work;
  record->argument = argument;
  record->is_at_rest = true;
  record->holds = kUnlisted;
  const int error = pthread_create(thread, attributes, run_registered, record);
  const AllocationLocked locked;
  if (error != 0) {
    record->argument = nullptr;
    thread_list.keep_spare(*record);
    return error;
  }
  record->id = *thread;
  thread_list.add(*record);
  let_go(*record, kUnlisted);
  return 0;
}
GLEANER_EXPORT int GC_pthread_join(pthread_t thread, void** result) {
  return stop_awaiting(thread, [&] { return pthread_join(thread, result); });
}
GLEANER_EXPORT int GC_pthread_detach(pthread_t thread) {
  return stop_awaiting(thread, [&] { return pthread_detach(thread); });
}
GLEANER_EXPORT int GC_pthread_cancel(pthread_t thread) { return pthread_cancel(thread); }
GLEANER_EXPORT void GC_pthread_exit(void* result) { pthread_exit(result); }
GLEANER_EXPORT void* GC_dlopen(const char* path, int mode) { return dlopen(path, mode); }

/// Keeps open the signal that suspends threads by hand. glibc lets no program block the one that stops them in a pause.
GLEANER_EXPORT int GC_pthread_sigmask(int how, const sigset_t* set, sigset_t* old) {
  if (set == nullptr || how == SIG_UNBLOCK) return pthread_sigmask(how, set, old);
  sigset_t others = *set;
  sigdelset(&others, suspend_signal());
  return pthread_sigmask(how, &others, old);
}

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
