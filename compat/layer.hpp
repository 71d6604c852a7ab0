// What the parts of libgc.so.1 share. The exported names and their types are Boehm's, as of version 8.2.
#pragma once

#include <atomic>

#include "libgc/abi.hpp"

#define GLEANER_EXPORT extern "C" GLEANER_API
/// Clang accepts no attribute in double brackets after GLEANER_API.
#define GLEANER_EXPORT_ALIAS(target) GLEANER_EXPORT __attribute__((alias(target)))

/// Programs read and assign these variables directly. A program may hold the one true copy, so they are preemptible.
#pragma GCC visibility push(default)
extern "C" {
extern gleaner::Word GC_gc_no, GC_free_space_divisor, GC_max_retries, GC_non_gc_bytes;
extern unsigned long GC_time_limit;
extern int GC_parallel, GC_all_interior_pointers, GC_finalize_on_demand, GC_java_finalization, GC_dont_gc,
    GC_dont_expand, GC_use_entire_heap, GC_full_freq, GC_no_dls, GC_dont_precollect, GC_find_leak, GC_gcj_kind,
    GC_gcj_debug_kind;
extern gleaner::Bytes GC_debug_header_size;
extern char* GC_stackbottom;
extern void *GC_least_plausible_heap_addr, *GC_greatest_plausible_heap_addr;
extern void* (*GC_oom_fn)(gleaner::Bytes);
extern void (*GC_on_heap_resize)(gleaner::Word);
extern void (*GC_finalizer_notifier)();
extern void (*GC_on_abort)(const char*);
extern void (*GC_push_other_roots)();
extern void (*GC_same_obj_print_proc)(void*, void*);
extern void (*GC_is_valid_displacement_print_proc)(void*);
extern void (*GC_is_visible_print_proc)(void*);

// These write to standard output, to standard error and to the log.
[[gnu::format(printf, 1, 2)]] void GC_printf(const char* format, ...);
[[gnu::format(printf, 1, 2)]] void GC_err_printf(const char* format, ...);
[[gnu::format(printf, 1, 2)]] void GC_log_printf(const char* format, ...);
void GC_gcollect();
}
#pragma GCC visibility pop

namespace gleaner::libgc {

using abi::Kind;
using abi::Object;

/// Boehm's result codes.
enum Status : int { kSuccess = 0, kDuplicate = 1, kUnimplemented = 3, kNotFound = 4 };

/// What the program's event hooks are told, in Boehm's numbering.
enum class Event : int {
  start,
  mark_start,
  mark_end,
  reclaim_start,
  reclaim_end,
  end,
  before_stop,
  after_stop,
  before_resume,
  after_resume,
  thread_suspended,
  thread_resumed,
};

extern constinit abi::Connection connection;

/// Holds the allocation lock, unless the thread has it already.
class [[nodiscard]] AllocationLocked {
 public:
  AllocationLocked() {
    if (is_outermost_) abi::gleaner_libgc_lock();
  }
  ~AllocationLocked() {
    if (is_outermost_) abi::gleaner_libgc_unlock();
  }
  AllocationLocked(const AllocationLocked&) = delete;
  AllocationLocked& operator=(const AllocationLocked&) = delete;

 private:
  bool is_outermost_ = !abi::gleaner_libgc_holds_lock();
};

template <class Visit>
void for_each_object(Visit visit) {
  const AllocationLocked locked;
  abi::gleaner_libgc_for_each_object([](Object object, void* each) { (*static_cast<Visit*>(each))(object); }, &visit);
}

// start.cpp
extern constinit std::atomic<bool> is_started;
void start();
/// Programs need not call GC_init, so whatever reaches the runtime calls this first.
inline void ensure_started() {
  if (!is_started.load(std::memory_order_acquire)) [[unlikely]] {
    start();
  }
}

// settings.cpp
inline constexpr Word kUsualDivisor = 3;
inline constexpr int kUsualFullFrequency = 19;
inline constexpr unsigned long kNoTimeLimit = 999999;
/// Those of Boehm's settings that have no variable of their own. Programs order their own calls to the setters.
struct Settings {
  Bytes initial_heap, max_heap;
  unsigned markers;
  bool incremental, never_incremental, unmap_on_collect, no_automatic, executable, aborts_on_leak;
  /// GC_free must hand each object to the runtime, since one on a free list would be taken for a leak or be disclaimed.
  bool has_no_free_lists;
  unsigned long time_limit_nanoseconds;
  Bytes bytes_per_finalizer = 10000;
  /// This is one if a pointer just past an object need not keep it, which saves its spare byte.
  Bytes unneeded_spare;
  /// These tune Boehm's own pacing, and ours has no use for them.
  Bytes least_allocation = 1;
  int rate = 10, prior_attempts = 1, manual_barrier;
};
extern constinit Settings settings;
abi::Settings current_settings();
/// Tells the runtime of the settings, if any has changed.
void pass_on_settings();

// collection.cpp
bool allows_automatic();
void before_pause();
void before_marking();
void after_marking();
void before_resume();
void after_pause();
/// Does what Boehm does on the program's thread once it has collected: warnings, finalizers and notifications.
void attend();

// statistics.cpp
Bytes heap_size();
void note_collection_start();
void note_collection_end();
/// Counts what the runtime does not see, such as objects that GC_free handed straight to the next allocation.
void count_by_hand(Bytes freed, Bytes reused, Bytes uncollectable_change);

// allocation.cpp
/// On failure, this gives what the program's out-of-memory function gives.
void* allocate(Kind kind, Bytes bytes, Bytes alignment = detail::smallest_slot);
void release(void* object);
/// Adds the calling thread's share to count_by_hand().
void flush_counts();

// kinds.cpp
/// Ends the program if there is no such kind.
Kind kind_numbered(int number);
abi::Layout layout_of(Kind kind);
bool has_procedural_kinds();
void mark_object(Object object);

// typed.cpp
bool is_typed(Kind kind);

// roots.cpp
bool has_root_procedure();
void push_roots();
/// Calls the program's root procedure for a pause that marked nothing, and drops what it pushes.
void push_roots_in_vain();
/// Asks the program's filter which libraries' data is not to be scanned in the coming pause.
void filter_static_roots();

// finalizers.cpp
/// Runs those that are ready, or notifies the program, as it has chosen.
void offer_finalizers();
/// Call it in the child of a fork.
void forget_other_finalizing_threads();
abi::Toggle state_of_toggle(void* object);
void announce_finalizable(void* object);

// disposal.cpp
void dispose(const Address* objects, std::size_t count);
void start_finding_leaks();

// debugging.cpp
void* allocate_labelled(Kind kind, Bytes bytes, const char* file, int line);
/// Reports debug objects whose guards were overwritten.
void check_debug_objects();
/// Prints a line about the object on standard error.
void print_object(Object object);

// threads.cpp
/// Gives the calling thread's stack.
Range own_stack();
void register_first_thread();
void report_thread_event(Event event);
/// Scans each registered thread's stack from where the program's corrector says that it ends.
void push_corrected_stacks();

// messages.cpp
/// Warns through the program's warning function. `format` takes one word.
void warn(const char* format, Word argument = 0);
/// Ends the program through its abort function.
[[noreturn]] void fail(const char* message);
int log_descriptor();

}  // namespace gleaner::libgc
