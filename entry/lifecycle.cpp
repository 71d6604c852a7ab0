// fork and exit.

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

#include "collectors/control/driver.hpp"
#include "entry/plugins.hpp"
#include "entry/restrictions.hpp"
#include "libgc/client.hpp"
#include "platform/signals.hpp"
#include "platform/threads.hpp"
#include "runtime/allocation/allocation.hpp"
#include "runtime/allocation/leak_samples.hpp"
#include "runtime/base/beacon.hpp"
#include "runtime/base/options.hpp"
#include "runtime/base/stall.hpp"
#include "runtime/heap/sweep.hpp"
#include "runtime/references/destructors.hpp"
#include "runtime/references/references.hpp"
#include "runtime/roots/kernel_roots.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): glibc's names.
extern "C" {
extern void* __dso_handle;
int __cxa_thread_atexit_impl(void (*)(void*), void*, void*);
void _IO_list_lock();
void _IO_list_unlock();
void _IO_list_resetlock();
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace {

using namespace gleaner;

using Handler = void (*)();
using RegisterAtfork = int(Handler, Handler, Handler, void*);

[[gnu::tls_model("initial-exec")]] constinit thread_local platform::SignalSet mask_before_fork = 0;

/// Takes every lock, outermost first, so that the child finds no table half changed.
void before_fork() {
  // A handler might want one of them, or jump away. Pauses still get through.
  mask_before_fork = platform::set_signal_mask(platform::kAllButStop);
  runtime::ensure_started();
  libgc::lock_for_fork();
  // fork takes this next. A thread that holds it may be waiting, through a stream's lock, for one of ours.
  _IO_list_lock();
  collectors::lock_for_fork();
  runtime::lock_threads_for_fork();
  runtime::lock_thread_heaps_for_fork();
  runtime::sites::lock_for_fork().lock();
  runtime::lock_classes_for_fork();
  runtime::lock_references_for_fork();
  runtime::lock_destructors_for_fork();
  libgc::tables_lock.lock();
  runtime::block_pool::lock_for_fork();
  runtime::leak_samples::lock_for_fork().lock();
  platform::own_memory_lock().lock();
  entry::redirection_lock().lock();
}

void after_fork(bool in_child) {
  entry::redirection_lock().unlock();
  platform::own_memory_lock().unlock();
  runtime::leak_samples::lock_for_fork().unlock();
  runtime::block_pool::unlock_after_fork(in_child);
  libgc::tables_lock.unlock();
  runtime::unlock_destructors_after_fork(in_child);
  runtime::unlock_references_after_fork();
  runtime::unlock_classes_after_fork();
  runtime::sites::lock_for_fork().unlock();
  runtime::unlock_thread_heaps_after_fork(in_child);
  runtime::unlock_threads_after_fork(in_child);
  collectors::unlock_after_fork(in_child);
  if (in_child) {
    entry::note_orderly_fork();
    runtime::restart_sweep();
    runtime::Stall::forget_others();
    runtime::publish_counters();
    _IO_list_resetlock();
  } else {
    _IO_list_unlock();
  }
  libgc::unlock_after_fork();
  platform::set_signal_mask(mask_before_fork);
}

/// Ours must be the first handlers, so that everyone else's may allocate.
RegisterAtfork* register_our_handlers() {
  static constinit std::atomic<bool> registered{false};
  auto* next = reinterpret_cast<RegisterAtfork*>(dlsym(RTLD_NEXT, "__register_atfork"));
  if (next == nullptr)
    next = reinterpret_cast<RegisterAtfork*>(dlsym(RTLD_DEFAULT, "__register_atfork"));  // libc is ahead.
  if (!registered.exchange(true))
    next(
        before_fork, [] { after_fork(false); }, [] { after_fork(true); }, __dso_handle);
  return next;
}

[[gnu::constructor]] void on_load() {
  register_our_handlers();
  // exit() runs the main thread's thread-local destructors before any other handler, also on a return from main.
  if (!runtime::is_preloaded())
    __cxa_thread_atexit_impl(
        [](void*) {
          if (platform::current_thread_id() == platform::process_id()) runtime::stop_destructors();
        },
        nullptr, &__dso_handle);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): what pthread_atfork calls.
int __register_atfork(Handler prepare, Handler parent, Handler child, void* library) {
  return register_our_handlers()(prepare, parent, child, library);
}

void exit(int status) noexcept {
  runtime::stop_destructors();
  reinterpret_cast<void (*)(int)>(dlsym(RTLD_NEXT, "exit"))(status);
  __builtin_unreachable();
}

}  // extern "C"
#pragma GCC visibility pop

/// Clang's tables of virtual functions name this, which would otherwise come from libstdc++.
extern "C" [[gnu::visibility("hidden")]] void __cxa_pure_virtual() {
  gleaner::platform::fatal("an abstract function was called");
}
