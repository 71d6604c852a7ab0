// What Boehm's headers promise, checked by a program that is built against them and linked with Boehm's library.
// Each argument names a case. With none, all run but those that need a process of their own.
#define _GNU_SOURCE
#define GC_THREADS
#define GC_SUSPEND_THREAD_ID pthread_t
#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <gc/gc.h>
#include <gc/gc_disclaim.h>
#include <gc/gc_gcj.h>
#include <gc/gc_inline.h>
#include <gc/gc_mark.h>
#include <gc/gc_typed.h>
#include <gc/javaxfc.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define CHECK(condition) ((condition) ? (void)0 : failed(__LINE__, #condition))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define APART __attribute__((noinline))

enum { kMany = 200, kKiB = 1 << 10, kMiB = 1 << 20 };

static void failed(int line, const char* condition) {
  fprintf(stderr, "%s:%d: %s\n", __FILE__, line, condition);
  _exit(1);
}

/// A stale word may keep a few objects.
static int most(size_t count) { return count >= kMany - kMany / 10 && count <= kMany; }

static int is_filled(const void* memory, int byte, size_t size) {
  const unsigned char* bytes = memory;
  while (size > 0 && bytes[size - 1] == byte) --size;
  return size == 0;
}

static void* filled(size_t size) { return memset(GC_MALLOC(size), 0x11, size); }

/// Overwrites whatever was wrongly freed.
static void churn(size_t total) {
  for (size_t made = 0, size = 8; made < total; made += size, size = size % 256 + 8) {
    GC_reachable_here(memset(size % 64 != 0 ? GC_MALLOC(size) : GC_MALLOC_ATOMIC(size), 0x5a, size));
  }
}

static void collect(void) {
  const GC_word before = GC_get_gc_no();
  GC_gcollect();
  CHECK(GC_get_gc_no() > before);
}

static void collect_and_churn(void) {
  collect();
  churn(256 * kKiB);
}

/// Collections that allocation brings about, which may be young or concurrent.
static void provoke(unsigned count) {
  const GC_word goal = GC_get_gc_no() + count;
  for (unsigned rounds = 0; GC_get_gc_no() < goal; ++rounds) {
    CHECK(rounds < 100000);
    churn(16 * kKiB);
  }
}

static atomic_size_t finalized;
static void count_finalized(void* object, void* data) {
  (void)object;
  atomic_fetch_add(data != NULL ? (atomic_size_t*)data : &finalized, 1);
}

static atomic_size_t* new_counter(void) { return calloc(1, sizeof(atomic_size_t)); }

static void* watched(atomic_size_t* counter) {
  void* object = filled(40);
  GC_REGISTER_FINALIZER(object, count_finalized, counter, NULL, NULL);
  return object;
}

APART static void fill_with_watched(void** slots, atomic_size_t* counter) {
  for (size_t i = 0; i < kMany; ++i) slots[i] = watched(counter);
}

APART static void drop_watched(atomic_size_t* counter) {
  for (size_t i = 0; i < kMany; ++i) watched(counter);
}

#include "contracts_allocation.h"
#include "contracts_control.h"
#include "contracts_finalization.h"
#include "contracts_kinds.h"
#include "contracts_threads.h"
#include "contracts_tools.h"

#define CASE(name, alone) \
  { #name, name, alone }

static const struct {
  const char* name;
  void (*run)(void);
  int alone;
} kCases[] = {
    CASE(sizes_and_bases, 0),
    CASE(realloc_keeps_and_zeroes, 0),
    CASE(aligned_and_typed, 0),
    CASE(what_is_scanned, 0),
    CASE(lists_of_many, 0),
    CASE(free_and_reuse, 0),
    CASE(roots, 0),
    CASE(excluded_fiber, 0),
    CASE(disabling, 0),
    CASE(hooks, 0),
    CASE(statistics, 0),
    CASE(registering_finalizers, 0),
    CASE(finalizers_run_in_allocation, 0),
    CASE(topological_order, 0),
    CASE(cycles, 0),
    CASE(unreachable_order, 0),
    CASE(finalizing_on_demand, 0),
    CASE(short_and_long_links, 0),
    CASE(links_in_malloc_memory, 0),
    CASE(links_in_dead_and_freed_objects, 0),
    CASE(link_results, 0),
    CASE(links_clear_only_inside_calls, 0),
    CASE(threads, 0),
    CASE(allocation_lock, 0),
    CASE(forking, 0),
    CASE(jumping_out_of_collections, 0),
    CASE(suspending, 0),
    CASE(mark_bits, 0),
    CASE(disclaiming, 0),
    CASE(toggle_references, 0),
    CASE(pushed_roots, 0),
    CASE(descriptor_forms, 0),
    CASE(typed_and_gcj, 0),
    CASE(alternating_chain, 0),
    CASE(finalized_objects_are_not_visited, 0),
    CASE(marking_at_mark_end, 0),
    CASE(roots_in_a_read_only_file, 0),
    CASE(settings_before_init, 1),
    CASE(out_of_memory, 1),
    CASE(flat_memory, 1),
    CASE(finalizing_all, 1),
    CASE(threads_that_come_and_go, 1),
    CASE(unsharing, 1),
    CASE(dead_signal_stack, 1),
    CASE(links_across_cycles, 1),
    CASE(debug_forms, 1),
    CASE(bad_frees, 1),
    CASE(correcting_stack_pointers, 1),
    CASE(filtering_static_roots, 1),
    CASE(pointer_checks, 1),
    CASE(executable_pages, 1),
    CASE(finding_leaks, 1),
    CASE(dumps, 1),
    CASE(polling_the_heap_size, 1),
    CASE(handles_that_own_buffers, 1),
    CASE(going_quiet, 1),
    CASE(trapping_arithmetic, 1),
    CASE(enabling_as_the_world_stops, 1),
    CASE(freeing_during_cycles, 1),
    CASE(competing_suspensions, 1),
    CASE(finishing_after_the_lock, 1),
    CASE(finalizing_during_cycles, 1),
    CASE(print_environment, 1),
};

// No case calls GC_INIT unless it tests that: some programs never do.
int main(int argc, char** argv) {
  int ran = 0;
  for (size_t i = 0; i < COUNT(kCases); ++i) {
    int wanted = argc == 1 && !kCases[i].alone;
    for (int argument = 1; argument < argc; ++argument) wanted |= strcmp(argv[argument], kCases[i].name) == 0;
    if (wanted) kCases[i].run();
    ran += wanted;
  }
  CHECK(ran > 0 && ran >= argc - 1);
  return 0;
}
