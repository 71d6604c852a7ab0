// What the parts of libgc.so.1 share. The exported names and their types are Boehm's, as of version 8.2.
//
// A function is exported only if it has the effect that programs rely on, or if Boehm's contract makes it a hint. A
// program that imports any other is refused at load.
#pragma once

#include <atomic>

#include "libgc/abi.hpp"

#define GLEANER_EXPORT extern "C" GLEANER_API

/// Variables that programs read and assign directly. A program may hold the one true copy, so they are preemptible.
#pragma GCC visibility push(default)
extern "C" {
extern gleaner::Word GC_gc_no, GC_free_space_divisor, GC_max_retries, GC_non_gc_bytes;
extern unsigned long GC_time_limit;
extern int GC_parallel, GC_all_interior_pointers, GC_finalize_on_demand, GC_java_finalization, GC_dont_gc,
    GC_dont_expand, GC_use_entire_heap, GC_full_freq, GC_no_dls, GC_dont_precollect;
extern char* GC_stackbottom;
extern void* (*GC_oom_fn)(gleaner::Bytes);
extern void (*GC_on_heap_resize)(gleaner::Word);
extern void (*GC_finalizer_notifier)();
extern void (*GC_on_abort)(const char*);
}
#pragma GCC visibility pop

namespace gleaner::libgc {

using abi::Kind;
using abi::Object;

/// Boehm's result codes.
enum Status : int { kSuccess = 0, kDuplicate = 1, kUnimplemented = 3, kNotFound = 4 };

extern constinit abi::Link runtime_link;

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
  bool incremental, never_incremental, unmap_on_collect, no_automatic;
  unsigned long time_limit_nanoseconds;
  Bytes bytes_per_finalizer = 10000;
};
extern constinit Settings settings;
abi::Settings current_settings();
/// Tells the runtime, if anything has changed.
void pass_on_settings();

// collection.cpp
bool allows_automatic();
void before_pause();
void after_pause();
/// What Boehm does on the program's thread once it has collected: warnings, finalizers and notifications.
void attend();

// statistics.cpp
Bytes heap_size();
void note_collection_start();
void note_collection_end();
/// What the runtime does not see: objects that GC_free handed straight to the next allocation.
void count_by_hand(Bytes freed, Bytes reused, Bytes uncollectable_change);

// allocation.cpp
/// One if a pointer just past an object need not keep it, which saves its spare byte.
extern constinit Bytes unneeded_spare;
/// On failure, what the program's out-of-memory function gives.
void* allocate(Kind kind, Bytes bytes, Bytes alignment = detail::smallest_slot);
void release(void* object);
/// Adds the calling thread's share to count_by_hand().
void flush_counts();

// finalizers.cpp
/// Runs those that are ready, or notifies the program, as it has chosen.
void offer_finalizers();

// debugging.cpp
/// Reports debug objects whose guards were overwritten.
void check_debug_objects();

// threads.cpp
/// The calling thread's.
Range own_stack();

// messages.cpp
/// Through the program's warning function. `format` takes one word.
void warn(const char* format, Word argument = 0);
/// Through the program's abort function.
[[noreturn]] void fail(const char* message);

}  // namespace gleaner::libgc
