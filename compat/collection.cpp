// Asking for collections, forbidding them, and hearing of them.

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

using StopFunction = int (*)();
using StartCallback = void (*)();
using EventCallback = void (*)(Event);

int never_stop() { return 0; }

struct Callbacks {
  std::atomic<StopFunction> stop{never_stop};
  std::atomic<StartCallback> start{nullptr};
  std::atomic<EventCallback> event{nullptr};
  std::atomic<Bytes> reported_heap_size{0};
};
constinit Callbacks callbacks;

/// How far the present collection has got. The allocation lock guards it.
struct Progress {
  /// A remark that runs out of time comes again, as part of the same collection.
  bool in_collection = false;
  /// The start callback has run, and the root procedure has yet to.
  bool is_announced = false;
  bool has_begun_marking = false, has_ended_marking = false, is_resuming = false;
  Instant pause_start;
  Duration whole_heap_time{};
  bool is_measuring = false;
};
constinit Progress progress;

void report(std::initializer_list<Event> events) {
  if (const EventCallback callback = callbacks.event) std::for_each(events.begin(), events.end(), callback);
}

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

}  // namespace

bool allows_automatic() {
  // Programs also assign the variables directly.
  pass_on_settings();
  return !settings.no_automatic && callbacks.stop.load()() == 0;
}

void before_pause() {
  if (const StartCallback callback = callbacks.start;
      callback != nullptr && !std::exchange(progress.is_announced, true))
    callback();
  if (!std::exchange(progress.in_collection, true)) {
    report({Event::start});
    note_collection_start();
  }
  filter_static_roots();
  report({Event::before_stop});
  progress.has_begun_marking = progress.has_ended_marking = progress.is_resuming = false;
  progress.pause_start = platform::now();
}

void before_marking() {
  progress.has_begun_marking = true;
  report_thread_event(Event::thread_suspended);
  report({Event::after_stop, Event::mark_start});
}

void after_marking() {
  progress.has_ended_marking = true;
  report({Event::mark_end, Event::before_resume});
}

void before_resume() {
  if (std::exchange(progress.is_resuming, true) || progress.has_ended_marking) return;
  if (!progress.has_begun_marking) report({Event::after_stop});
  // Crystal takes a lock in its start callback and drops it in its root procedure, so those calls must come in pairs.
  if (has_root_procedure() && std::exchange(progress.is_announced, false)) push_roots_in_vain();
  report({Event::before_resume});
}

void after_pause() {
  before_resume();  // It has yet to run if the world could not be stopped.
  if (progress.is_measuring && connection.young_in_a_row == 0)
    progress.whole_heap_time += platform::now() - progress.pause_start;
  if (progress.has_begun_marking) report_thread_event(Event::thread_resumed);
  report({Event::after_resume});
  if (progress.has_ended_marking) {
    ++GC_gc_no;
    note_collection_end();
    progress.in_collection = progress.is_announced = false;
    report({Event::reclaim_start, Event::reclaim_end, Event::end});
  }
}

void attend() {
  if (connection.finalization_cycle.load(std::memory_order_relaxed) != 0) {
    if (const Word hidden = connection.finalization_cycle.exchange(0))
      warn("GC Warning: the object at %#lx reaches itself, so its finalizer cannot run\n", ~hidden);
  }
  if (GC_full_freq != kUsualFullFrequency && settings.incremental && !settings.no_automatic &&
      connection.young_in_a_row >= static_cast<std::uint64_t>(std::max(GC_full_freq, 1))) {
    abi::gleaner_libgc_collect(false);
  }
  if (const auto on_resize = GC_on_heap_resize) {
    if (const Bytes size = heap_size(); callbacks.reported_heap_size.exchange(size) != size) on_resize(size);
  }
  if (connection.finalizations_ready.load(std::memory_order_relaxed) != 0) offer_finalizers();
}

GLEANER_EXPORT void GC_gcollect() { collect(callbacks.stop, settings.unmap_on_collect); }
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

GLEANER_EXPORT void GC_set_stop_func(StopFunction function) { callbacks.stop = function; }
GLEANER_EXPORT StopFunction GC_get_stop_func() { return callbacks.stop; }
GLEANER_EXPORT void GC_set_start_callback(StartCallback callback) { callbacks.start = callback; }
GLEANER_EXPORT StartCallback GC_get_start_callback() { return callbacks.start; }
GLEANER_EXPORT void GC_set_on_collection_event(EventCallback callback) { callbacks.event = callback; }
GLEANER_EXPORT EventCallback GC_get_on_collection_event() { return callbacks.event; }

GLEANER_EXPORT void GC_start_performance_measurement() { progress.is_measuring = true; }
GLEANER_EXPORT unsigned long GC_get_full_gc_total_time() {
  return std::chrono::duration_cast<std::chrono::milliseconds>(progress.whole_heap_time).count();
}

GLEANER_EXPORT void GC_alloc_lock() { abi::gleaner_libgc_lock(); }
GLEANER_EXPORT void GC_alloc_unlock() { abi::gleaner_libgc_unlock(); }
GLEANER_EXPORT void* GC_call_with_alloc_lock(void* (*function)(void*), void* data) {
  const AllocationLocked locked;
  return function(data);
}

}  // namespace gleaner::libgc
