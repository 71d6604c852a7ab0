// Finalizers and disappearing links. The runtime finds what is dead, and finalizers run here, on the program's threads.

#include <dlfcn.h>

#include "compat/layer.hpp"

namespace gleaner::libgc {
namespace {

using abi::LinkKind;
using abi::LinkResult;
using abi::Order;
using FinalizerFunction = decltype(abi::Finalizer::run);

/// Finalizers often stand for scarce resources, so each brings the next collection nearer, by at most this much.
constexpr Bytes kHeaviestFinalizer = 256;

/// The frame in which this thread runs finalizers. It is not a flag, since a finalizer may leave by longjmp or a throw.
constinit thread_local Address finalizing_frame;
/// Every few registrations look at the growth of malloc's heap.
constexpr unsigned kRegistrationsPerLook = 4;
constinit thread_local unsigned registrations = 0;

using ToggleFunction = int (*)(void* object);
using AwaitFunction = void (*)(void* object);

struct FinalizationHooks {
  std::atomic<ToggleFunction> toggle{nullptr};
  std::atomic<AwaitFunction> await{nullptr};
  /// The count of collections when the program's notifier was last called.
  std::atomic<std::uint64_t> notified_after{0};
};
constinit FinalizationHooks finalization;

// This is not inlined, since a finalizer that switches fibers may return on another thread.
[[gnu::noinline]] void set_finalizing_frame(Address frame) {
  connection.finalizing_threads += (frame ? 1 : 0) - (std::exchange(finalizing_frame, frame) ? 1 : 0);
}

[[gnu::noinline]] int run_finalizers() {
  const Address frame = Address::of(__builtin_frame_address(0));
  // A frame that is not above this one was left by a jump.
  const Address outer = finalizing_frame > frame ? finalizing_frame : Address{};
  set_finalizing_frame(frame);
  int count = 0;
  for (abi::Finalization next{}; gleaner_libgc_take_finalization(&next); ++count)
    next.finalizer.run(next.object, next.finalizer.data);
  set_finalizing_frame(outer);
  return count;
}

template <Order Wanted>
void register_finalizer(void* object, FinalizerFunction run, void* data, FinalizerFunction* old_run, void** old_data) {
  ensure_started();
  if (connection.finds_leaks) return;
  if (++registrations % kRegistrationsPerLook == 0 && !settings.no_automatic) abi::gleaner_libgc_watch_malloc();
  const abi::Finalizer old = gleaner_libgc_set_finalizer(object, {run, data}, Wanted,
                                                         std::min(settings.bytes_per_finalizer, kHeaviestFinalizer));
  if (old_run != nullptr) *old_run = old.run;
  if (old_data != nullptr) *old_data = old.data;
}

/// Outside its own heap, Boehm's collector scans only static data and stacks.
bool is_unscanned(void** link) {
  if (reinterpret_cast<Word>(link) % sizeof(void*) != 0 || link == nullptr)
    fail("a disappearing link must be an aligned word");
  ensure_started();
  dl_find_object found;
  return !abi::gleaner_libgc_find(link) && _dl_find_object(link, &found) != 0 &&
         !own_stack().contains(Address::of(link));
}

Status status_of(LinkResult result) {
  return result == LinkResult::done ? kSuccess : result == LinkResult::duplicate ? kDuplicate : kNotFound;
}

Status add_link(LinkKind kind, void** link, const void* target) {
  const bool unscanned = is_unscanned(link);
  return connection.finds_leaks ? kUnimplemented : status_of(gleaner_libgc_add_link(kind, link, target, unscanned));
}
Status move_link(LinkKind kind, void** from, void** to) {
  return status_of(gleaner_libgc_move_link(kind, from, to, is_unscanned(to)));
}
int remove_link(LinkKind kind, void** link) {
  return gleaner_libgc_remove_link(kind, link) == LinkResult::done ? 1 : 0;
}

}  // namespace

void forget_other_finalizing_threads() { connection.finalizing_threads = finalizing_frame ? 1 : 0; }

void offer_finalizers() {
  if (abi::gleaner_libgc_holds_lock()) return;
  if (GC_finalize_on_demand == 0) {
    // A finalizer that allocates would otherwise start the next one, without end.
    if (Address::of(__builtin_frame_address(0)) >= finalizing_frame || !finalizing_frame) run_finalizers();
  } else if (const auto notify = GC_finalizer_notifier) {
    const std::uint64_t collections = connection.collections;
    if (finalization.notified_after.exchange(collections) != collections) notify();
  }
}

// Without a function, each reference stays strong, which can do no harm.
abi::Toggle state_of_toggle(void* object) {
  const ToggleFunction function = finalization.toggle;
  const int state = function != nullptr ? function(object) : static_cast<int>(abi::Toggle::strong);
  if (state < 0 || state > static_cast<int>(abi::Toggle::weak))
    fail("the toggle-reference function gave no valid state");
  return static_cast<abi::Toggle>(state);
}

void announce_finalizable(void* object) {
  if (const AwaitFunction function = finalization.await.load(std::memory_order_acquire)) function(object);
}

GLEANER_EXPORT void GC_set_await_finalize_proc(AwaitFunction function) { finalization.await = function; }
GLEANER_EXPORT AwaitFunction GC_get_await_finalize_proc() { return finalization.await; }

GLEANER_EXPORT void GC_set_toggleref_func(ToggleFunction function) { finalization.toggle = function; }
GLEANER_EXPORT ToggleFunction GC_get_toggleref_func() { return finalization.toggle; }
GLEANER_EXPORT int GC_toggleref_add(void* object, int is_strong) {
  ensure_started();
  const AllocationLocked locked;
  if (finalization.toggle != nullptr)
    gleaner_libgc_add_toggle(object, is_strong != 0 ? abi::Toggle::strong : abi::Toggle::weak);
  return kSuccess;
}

#define GLEANER_FINALIZER_FORM(suffix, order)                                                        \
  GLEANER_EXPORT void GC_register_finalizer##suffix(void* object, FinalizerFunction run, void* data, \
                                                    FinalizerFunction* old_run, void** old_data) {   \
    register_finalizer<order>(object, run, data, old_run, old_data);                                 \
  }                                                                                                  \
  GLEANER_EXPORT_ALIAS("GC_register_finalizer" #suffix)                                              \
  void GC_debug_register_finalizer##suffix(void*, FinalizerFunction, void*, FinalizerFunction*, void**);

GLEANER_FINALIZER_FORM(, Order::topological)
GLEANER_FINALIZER_FORM(_ignore_self, Order::ignore_self)
GLEANER_FINALIZER_FORM(_no_order, Order::none)
GLEANER_FINALIZER_FORM(_unreachable, Order::unreachable)

#undef GLEANER_FINALIZER_FORM

GLEANER_EXPORT int GC_should_invoke_finalizers() { return connection.finalizations_ready != 0 ? 1 : 0; }
GLEANER_EXPORT int GC_invoke_finalizers() { return GC_should_invoke_finalizers() != 0 ? run_finalizers() : 0; }
GLEANER_EXPORT void GC_finalize_all() {
  GC_invoke_finalizers();
  while (abi::gleaner_libgc_queue_all_finalizers()) run_finalizers();
}

GLEANER_EXPORT int GC_general_register_disappearing_link(void** link, const void* target) {
  return add_link(LinkKind::short_link, link, target);
}
GLEANER_EXPORT int GC_register_disappearing_link(void** link) {
  const Object holder = abi::gleaner_libgc_find(link);
  if (!holder) fail("GC_register_disappearing_link: the link is not inside a collected object");
  return add_link(LinkKind::short_link, link, holder.start.as());
}
GLEANER_EXPORT int GC_move_disappearing_link(void** from, void** to) {
  return move_link(LinkKind::short_link, from, to);
}
GLEANER_EXPORT int GC_unregister_disappearing_link(void** link) { return remove_link(LinkKind::short_link, link); }

GLEANER_EXPORT int GC_register_long_link(void** link, const void* target) {
  return add_link(LinkKind::long_link, link, target);
}
GLEANER_EXPORT int GC_move_long_link(void** from, void** to) { return move_link(LinkKind::long_link, from, to); }
GLEANER_EXPORT int GC_unregister_long_link(void** link) { return remove_link(LinkKind::long_link, link); }

}  // namespace gleaner::libgc
