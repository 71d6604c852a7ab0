// Suspending threads and stopping the world by hand. This is apart from the runtime's pauses, which still stop and scan
// a suspended thread.
//
// The requester sets a bit in the thread's `holds` and signals it, until the thread is at rest. The handler declines
// while its thread holds the allocation lock or one of the runtime's, so a suspended thread never holds up a
// collection. A thread that stops resting clears `is_at_rest` and then reads `holds`, and the requester writes and
// reads them the other way round. Both use sequential consistency, so at least one of them sees the other's write.
//
// Requests cannot hold each other up in a circle, since a thread that is held places no hold, and none is placed on a
// thread that is stopping the world.

#include <cerrno>
#include <csignal>

#include "compat/thread_list.hpp"
#include "platform/sync.hpp"

namespace gleaner::libgc {
namespace {

using namespace std::chrono_literals;

/// The allocation lock guards these.
struct Suspension {
  int signal = SIGPWR;
  /// It is only reported, since a suspended thread waits on a futex.
  int restart_signal = SIGXCPU;
  bool has_handler = false;
  /// The thread that is stopping the world, or zero.
  pthread_t stopper = 0;
};
constinit Suspension suspension;

bool is_held() { return own_record != nullptr && own_record->holds != 0; }
void rest_while_held() { set_at_rest(set_at_rest(true)); }

void on_suspend_signal(int /*signal*/) {
  const int saved_errno = errno;
  if (is_held() && abi::gleaner_libgc_may_suspend()) rest_while_held();
  errno = saved_errno;
}

/// Says whether the thread is at rest yet. The caller holds the allocation lock, so the thread cannot end meanwhile.
bool hold(ThreadRecord& thread, std::uint32_t reason) {
  thread.holds |= reason;
  if (thread.has_ended || thread.is_at_rest || &thread == own_record) return true;
  if (!std::exchange(suspension.has_handler, true)) {
    struct sigaction action {};
    action.sa_handler = on_suspend_signal;
    action.sa_flags = SA_RESTART;
    sigfillset(&action.sa_mask);
    if (sigaction(suspension.signal, &action, nullptr) != 0) fail("the signal that suspends threads cannot be handled");
  }
  pthread_kill(thread.id, suspension.signal);
  return false;
}

/// The caller may have been held while it was busy here.
void unlock_and_obey() {
  abi::gleaner_libgc_unlock();
  if (is_held()) rest_while_held();
}

/// Returns with the allocation lock, once `attempt` has succeeded under it. The lock is dropped between attempts, since
/// a thread that waits for it cannot be suspended. No attempt is made while the caller is held.
template <class Attempt>
void lock_when(Attempt attempt) {
  for (abi::gleaner_libgc_lock(); is_held() || !attempt(); abi::gleaner_libgc_lock()) {
    unlock_and_obey();
    platform::futex_wait(platform::Futex{0}, 0, 50us);
  }
}

}  // namespace

bool set_at_rest(bool at_rest) {
  ThreadRecord* self = own_record;
  if (self == nullptr) return false;
  const bool before = self->is_at_rest.exchange(at_rest);
  // A thread with the allocation lock must go on, and no requester can have counted it as resting without that lock.
  if (at_rest || abi::gleaner_libgc_holds_lock()) return before;
  for (std::uint32_t holds = 0; (holds = self->holds) != 0; self->is_at_rest = false) {
    self->is_at_rest = true;
    do {
      platform::futex_wait(self->holds, holds);
    } while ((holds = self->holds) != 0);
  }
  return before;
}

void let_go(ThreadRecord& thread, std::uint32_t reason) {
  thread.holds &= ~reason;
  platform::futex_wake(thread.holds);
}

void forget_suspensions() {
  suspension.stopper = 0;
  if (own_record != nullptr) own_record->holds = 0;
}

int suspend_signal() { return suspension.signal; }

GLEANER_EXPORT void GC_suspend_thread(pthread_t id) {
  bool is_first = true;
  lock_when([&] {
    if (suspension.stopper != 0) return false;
    ThreadRecord* thread = thread_list.find(id);
    // If another thread has resumed it meanwhile, that call counts as the later one.
    if (thread == nullptr || (!std::exchange(is_first, false) && (thread->holds & kSuspended) == 0)) return true;
    return hold(*thread, kSuspended);
  });
  unlock_and_obey();
}

GLEANER_EXPORT void GC_resume_thread(pthread_t id) {
  const AllocationLocked locked;
  if (ThreadRecord* thread = thread_list.find(id)) let_go(*thread, kSuspended);
}

GLEANER_EXPORT int GC_is_thread_suspended(pthread_t id) {
  const AllocationLocked locked;
  const ThreadRecord* thread = thread_list.find(id);
  return thread != nullptr && (thread->holds & kSuspended) != 0 ? 1 : 0;
}

/// The caller keeps the allocation lock until it starts the world again.
GLEANER_EXPORT void GC_stop_world_external() {
  ensure_started();
  lock_when([] {
    if (suspension.stopper == 0) suspension.stopper = pthread_self();
    if (suspension.stopper != pthread_self()) return false;
    bool all_at_rest = true;
    thread_list.for_each_living([&](ThreadRecord& thread) {
      if (&thread != own_record) all_at_rest &= hold(thread, kWorldStopped);
    });
    return all_at_rest;
  });
  suspension.stopper = 0;
  report_thread_event(Event::thread_suspended);
}

GLEANER_EXPORT void GC_start_world_external() {
  if (!abi::gleaner_libgc_holds_lock()) fail("GC_start_world_external: this thread has not stopped the world");
  thread_list.for_each_living([](ThreadRecord& thread) { let_go(thread, kWorldStopped); });
  report_thread_event(Event::thread_resumed);
  unlock_and_obey();
}

GLEANER_EXPORT int GC_get_suspend_signal() { return suspension.signal; }
GLEANER_EXPORT int GC_get_thr_restart_signal() { return suspension.restart_signal; }
GLEANER_EXPORT void GC_set_suspend_signal(int signal) {
  if (!is_started) suspension.signal = signal;
}
GLEANER_EXPORT void GC_set_thr_restart_signal(int signal) {
  if (!is_started) suspension.restart_signal = signal;
}

}  // namespace gleaner::libgc
