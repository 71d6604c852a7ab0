// Finds libc's definitions, and wraps the blocking calls as safe regions.
#include "entry/libc.hpp"

#include <dlfcn.h>
#include <sys/single_threaded.h>

#include <string_view>

#include "gleaner/safe_region.hpp"
#include "platform/process_layout.hpp"
#include "platform/x86_64/wrapper_stubs.hpp"
#include "runtime/threads/program_signals.hpp"
#include "runtime/threads/safe_region.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::entry {
namespace {

constexpr char kAlways = 1;

bool is_ours(const char* name) {
  dl_find_object found{};
  dl_find_object own{};
  return _dl_find_object(dlsym(RTLD_DEFAULT, name), &found) == 0 && _dl_find_object(&malloc_is_ours, &own) == 0 &&
         found.dlfo_link_map == own.dlfo_link_map;
}

/// Before glibc 2.36, RTLD_NEXT gave the oldest version of a symbol, and the old ones of these take other types.
const char* required_version(std::string_view name) {
  if (name == "pthread_cond_wait" || name == "pthread_cond_timedwait") return "GLIBC_2.3.2";
  if (name == "timer_create" || name == "timer_delete" || name == "lio_listio" || name == "lio_listio64") {
    return "GLIBC_2.34";
  }
  return nullptr;
}

[[gnu::noinline]] void find(NextFunction& next, void* scope, const char* name) {
  const char* version = required_version(name);
  next.store(version != nullptr ? dlvsym(scope, name, version) : dlsym(scope, name), std::memory_order_relaxed);
}

/// Another library's version of a blocking call may do anything, such as run other coroutines.
bool blocking_calls_are_libcs() {
#define GLEANER_LIST_NEXT(name) &gleaner_next_##name,
  static constexpr const NextFunction* kBlocking[] = {GLEANER_BLOCKING_CALLS(GLEANER_LIST_NEXT)
                                                          GLEANER_WAITING_CALLS(GLEANER_LIST_NEXT)};
  const Range libc = platform::libc_range();
  return std::all_of(std::begin(kBlocking), std::end(kBlocking),
                     [&](const NextFunction* next) { return libc.contains(Address::of(next->load())); });
}

[[gnu::constructor]] void on_load() {
  next_function<void()>(gleaner_next_syscall);
  const runtime::NoStop registers_the_thread;
}

}  // namespace

extern "C" {

#define GLEANER_DEFINE_NEXT(name) [[gnu::used]] constinit NextFunction gleaner_next_##name{nullptr};
GLEANER_BLOCKING_CALLS(GLEANER_DEFINE_NEXT)
GLEANER_OTHER_CALLS(GLEANER_DEFINE_NEXT)

/// Without a second thread, no pause can begin during the call.
[[gnu::used]] constinit std::atomic<const char*> gleaner_skips_regions{&kAlways};

[[gnu::used]] void gleaner_find_next_functions() {
  // Sanitizers come before us and pass on what they intercept. This name they leave alone.
  const bool is_ahead_of_libc = is_ours("ssignal");
  if (is_ahead_of_libc) runtime::note_that_handlers_are_wrapped();
  malloc_is_ours.store(is_ours("free"), std::memory_order_relaxed);
  void* scope = is_ahead_of_libc ? RTLD_NEXT : RTLD_DEFAULT;
#define GLEANER_FIND_NEXT(name) find(gleaner_next_##name, scope, #name);
  GLEANER_BLOCKING_CALLS(GLEANER_FIND_NEXT)
  GLEANER_OTHER_CALLS(GLEANER_FIND_NEXT)
  if (is_ahead_of_libc && blocking_calls_are_libcs()) gleaner_skips_regions = &__libc_single_threaded;
}
}

long block(FunctionRef<long()> call) {
  if (*gleaner_skips_regions.load(std::memory_order_relaxed) != 0) return call();
  long result = 0;
  runtime::in_safe_region([&] { result = call(); });
  return result;
}

GLEANER_BLOCKING_CALLS(GLEANER_BLOCKING_STUB)

}  // namespace gleaner::entry

void* gleaner::detail::gleaner_safe_region(void* result, void* callable, region_body body) {
  if (runtime::handlers_are_wrapped()) {
    if (runtime::this_thread == nullptr) const runtime::NoStop registers_the_thread;
    runtime::ThreadRecord* thread = runtime::this_thread;
    const bool nested = thread != nullptr && std::exchange(thread->runs_own_code_in_region, true);
    runtime::in_safe_region([&] {
      runtime::divert_allocation();
      body(result, callable);
    });
    if (thread != nullptr) thread->runs_own_code_in_region = nested;
  } else {
    body(result, callable);  // A signal handler could run in the region unseen.
  }
  return result;
}
