// Asking for collections, forbidding them, hearing of them, and roots.

#include <initializer_list>

#include "compat/layer.hpp"
#include "platform/sync.hpp"
#include "platform/x86_64/context.hpp"

extern "C" {
gleaner::Word GC_gc_no = 0;
int GC_dont_gc = 0;
}

namespace gleaner::libgc {
namespace {

/// In Boehm's numbering.
enum class Progress : int {
  start,
  mark_start,
  mark_end,
  reclaim_start,
  reclaim_end,
  end,
  before_stop,
  after_stop,
  before_resume,
  after_resume
};

using StopFunction = int (*)();
using StartCallback = void (*)();
using ProgressCallback = void (*)(Progress);

int never_stop() { return 0; }

constinit std::atomic<StopFunction> stop_function{never_stop};
constinit std::atomic<StartCallback> start_callback{nullptr};
constinit std::atomic<ProgressCallback> progress_callback{nullptr};
constinit std::atomic<Bytes> reported_heap_size{0};

// Under the allocation lock.
constinit bool in_collection = false;
constinit Instant pause_start;
constinit Duration whole_heap_time{};
constinit bool measuring = false;

void report(std::initializer_list<Progress> steps) {
  if (const ProgressCallback callback = progress_callback) std::for_each(steps.begin(), steps.end(), callback);
}

class [[nodiscard]] AllocationLocked {
 public:
  AllocationLocked() { abi::gleaner_libgc_lock(); }
  ~AllocationLocked() { abi::gleaner_libgc_unlock(); }
  AllocationLocked(const AllocationLocked&) = delete;
  AllocationLocked& operator=(const AllocationLocked&) = delete;
};

[[gnu::noinline]] bool collect_on_clean_stack(StopFunction stop, bool unmap) {
  ensure_started();
  check_debug_objects();
  if (stop != never_stop) {
    const AllocationLocked locked;
    if (stop() != 0) return false;
  }
  const bool happened = abi::gleaner_libgc_collect(unmap);
  attend();
  return happened;
}

[[gnu::always_inline]] inline bool collect(StopFunction stop, bool unmap) {
  platform::clear_dead_stack<2_KiB>();
  return collect_on_clean_stack(stop, unmap);
}

Range between(void* low, void* high) { return {Address::of(low), Address::of(high)}; }

}  // namespace

bool allows_automatic() {
  // Programs also assign the variables directly.
  pass_on_settings();
  return !settings.no_automatic && stop_function.load()() == 0;
}

void before_pause() {
  // A remark that runs out of time comes again, as part of the same collection.
  if (!std::exchange(in_collection, true)) {
    if (const StartCallback callback = start_callback) callback();
    report({Progress::start});
    note_collection_start();
  }
  report({Progress::before_stop, Progress::after_stop, Progress::mark_start});
  pause_start = platform::now();
}

void after_pause() {
  static constinit std::uint64_t seen = 0;
  const bool ended = std::exchange(seen, runtime_link.collections) != runtime_link.collections;
  if (measuring && runtime_link.young_in_a_row == 0) whole_heap_time += platform::now() - pause_start;
  if (ended) {
    ++GC_gc_no;
    note_collection_end();
    in_collection = false;
  }
  report({Progress::mark_end, Progress::before_resume, Progress::after_resume});
  if (ended) report({Progress::reclaim_start, Progress::reclaim_end, Progress::end});
}

void attend() {
  if (runtime_link.finalization_cycle.load(std::memory_order_relaxed) != 0) {
    if (const Word disguised = runtime_link.finalization_cycle.exchange(0))
      warn("GC Warning: the object at %#lx reaches itself, so its finalizer cannot run\n", ~disguised);
  }
  if (GC_full_freq != kUsualFullFrequency && settings.incremental && !settings.no_automatic &&
      runtime_link.young_in_a_row >= static_cast<std::uint64_t>(std::max(GC_full_freq, 1))) {
    abi::gleaner_libgc_collect(false);
  }
  if (const auto on_resize = GC_on_heap_resize) {
    if (const Bytes size = heap_size(); reported_heap_size.exchange(size) != size) on_resize(size);
  }
  if (runtime_link.finalizations_ready.load(std::memory_order_relaxed) != 0) offer_finalizers();
}

GLEANER_EXPORT void GC_gcollect() { collect(stop_function, settings.unmap_on_collect); }
GLEANER_EXPORT void GC_gcollect_and_unmap() { collect(never_stop, true); }
GLEANER_EXPORT int GC_try_to_collect(StopFunction stop) { return collect(stop, settings.unmap_on_collect) ? 1 : 0; }
GLEANER_EXPORT int GC_collect_a_little() {
  ensure_started();
  const bool more = abi::gleaner_libgc_collect_a_little();
  attend();
  return more ? 1 : 0;
}
GLEANER_EXPORT void GC_start_incremental_collection() {
  if (settings.incremental) collect(never_stop, false);
}

GLEANER_EXPORT void GC_disable() { __atomic_fetch_add(&GC_dont_gc, 1, __ATOMIC_SEQ_CST); }
GLEANER_EXPORT void GC_enable() { __atomic_fetch_sub(&GC_dont_gc, 1, __ATOMIC_SEQ_CST); }
GLEANER_EXPORT int GC_is_disabled() { return GC_dont_gc != 0 ? 1 : 0; }
GLEANER_EXPORT Word GC_get_gc_no() { return GC_gc_no; }

GLEANER_EXPORT void GC_set_stop_func(StopFunction function) { stop_function = function; }
GLEANER_EXPORT StopFunction GC_get_stop_func() { return stop_function; }
GLEANER_EXPORT void GC_set_start_callback(StartCallback callback) { start_callback = callback; }
GLEANER_EXPORT StartCallback GC_get_start_callback() { return start_callback; }
GLEANER_EXPORT void GC_set_on_collection_event(ProgressCallback callback) { progress_callback = callback; }
GLEANER_EXPORT ProgressCallback GC_get_on_collection_event() { return progress_callback; }

GLEANER_EXPORT void GC_start_performance_measurement() { measuring = true; }
GLEANER_EXPORT unsigned long GC_get_full_gc_total_time() {
  return std::chrono::duration_cast<std::chrono::milliseconds>(whole_heap_time).count();
}

GLEANER_EXPORT void GC_alloc_lock() { abi::gleaner_libgc_lock(); }
GLEANER_EXPORT void GC_alloc_unlock() { abi::gleaner_libgc_unlock(); }
GLEANER_EXPORT void* GC_call_with_alloc_lock(void* (*function)(void*), void* data) {
  const AllocationLocked locked;
  return function(data);
}

GLEANER_EXPORT void GC_add_roots(void* low, void* high) { abi::gleaner_libgc_add_roots(between(low, high)); }
GLEANER_EXPORT void GC_remove_roots(void* low, void* high) { abi::gleaner_libgc_remove_roots(between(low, high)); }
GLEANER_EXPORT void GC_clear_roots() { GC_remove_roots(nullptr, Address(~Word{0}).as()); }
GLEANER_EXPORT void GC_exclude_static_roots(void* low, void* high) {
  abi::gleaner_libgc_exclude_roots(between(low, high));
}
GLEANER_EXPORT void GC_clear_exclusion_table() { abi::gleaner_libgc_clear_exclusions(); }

}  // namespace gleaner::libgc
