// Each call of <gleaner/gc.h>, made from C99.
#include "tests/api/c_cases.h"

#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) c_expect(condition, #condition, __LINE__)
#define MIB ((size_t)1 << 20)
#define MILLISECOND INT64_C(1000000)

static gleaner_statistics counters(void) {
  gleaner_statistics now;
  gleaner_stats(&now, sizeof now);
  return now;
}

static bool is_filled(const void* block, size_t from, size_t to, unsigned char value) {
  const unsigned char* bytes = block;
  while (from < to && bytes[from] == value) ++from;
  return from == to;
}

static void* volatile root;
static gleaner_weak watched, other;
static int finalized;

static void count_call(void* object, void* data) {
  (void)object;
  __atomic_fetch_add((int*)data, 1, __ATOMIC_RELAXED);
}

static void make_finalizable(void) {
  for (int i = 0; i < 1000; ++i) gleaner_set_finalizer(gleaner_malloc(32), count_call, &finalized);
}

static void blocks_are_zeroed_and_aligned(void) {
  void* (*volatile through_pointer)(size_t) = gleaner_malloc;
  for (int round = 0; round < 2; ++round) {
    for (size_t size = 0; size < 4 * MIB; size += 1 + size / 16) {
      void* blocks[] = {gleaner_malloc(size), gleaner_malloc_pointer_free(size), through_pointer(size)};
      for (int i = 0; i < 3; ++i) {
        EXPECT(blocks[i] != NULL && (uintptr_t)blocks[i] % 16 == 0 && is_filled(blocks[i], 0, size, 0));
        memset(blocks[i], 0xa5, size);
      }
    }
    c_collect_fully();
  }
  EXPECT(gleaner_malloc(SIZE_MAX) == NULL && gleaner_malloc_pointer_free(SIZE_MAX / 2) == NULL);
}

/// The first target hangs from an odd offset of a scanned block, and the second from a pointer-free block.
static void hang_targets(void) {
  char* scanned = gleaner_malloc(64);
  void *kept = gleaner_malloc(48), *lost = gleaner_malloc(48), *plain = gleaner_malloc_pointer_free(64);
  memcpy(scanned + 11, &kept, sizeof kept);
  memcpy(scanned + 32, &plain, sizeof plain);
  memcpy(plain, &lost, sizeof lost);
  watched = gleaner_weak_make(kept);
  other = gleaner_weak_make(lost);
  root = scanned + 64;  // A pointer to the end holds a block.
}

static void expect_watched(void) { EXPECT(gleaner_weak_get(watched) != NULL); }

static void only_scanned_blocks_keep_their_targets(void) {
  c_leaving_no_trace(hang_targets);
  c_collect_fully();
  c_leaving_no_trace(expect_watched);
  EXPECT(gleaner_weak_get(other) == NULL);
  root = NULL;
  c_collect_fully();
  EXPECT(gleaner_weak_get(watched) == NULL);
}

static void fill_the_heap(void) {
  size_t held = 0;
  for (void** block; held < 64 * MIB && (block = gleaner_malloc(1000)) != NULL; held += 1000) {
    *block = root;
    root = block;
  }
  EXPECT(held > 8 * MIB && held <= 16 * MIB);
  EXPECT(gleaner_realloc(root, 8 * MIB) == NULL && *(void**)root != NULL);
  root = NULL;
}

static void null_comes_at_the_limit(void) {
  c_leaving_no_trace(fill_the_heap);
  EXPECT(gleaner_malloc(4 * MIB) != NULL);
}

static void realloc_keeps_the_contents_and_zeroes_the_rest(void) {
  static const size_t sizes[] = {10, 15, 16, 5, 14, 300, 200, 290, 20000, 3 * MIB, 2 * MIB, 3 * MIB, 100, 0, 40};
  void* block = NULL;
  size_t old = 0;
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; old = sizes[i++]) {
    const size_t kept = old < sizes[i] ? old : sizes[i];
    block = gleaner_realloc(block, sizes[i]);
    EXPECT(is_filled(block, 0, kept, 7) && is_filled(block, kept, sizes[i], 0));
    memset(block, 7, sizes[i]);
  }
  int local = 0;
  EXPECT(gleaner_realloc(&local, 8) == NULL && gleaner_realloc((char*)block + 16, 8) == NULL);
}

static void grow_a_finalizable_block(void) {
  void* block = gleaner_malloc_pointer_free(16);
  gleaner_set_finalizer(block, count_call, &finalized);
  void** grown = gleaner_realloc(block, 5000);
  *grown = gleaner_malloc(16);
  watched = gleaner_weak_make(*grown);
  root = grown;
}

static void realloc_keeps_the_kind_and_the_finalizer(void) {
  finalized = 0;
  c_leaving_no_trace(grow_a_finalizable_block);
  c_collect_fully();
  EXPECT(finalized == 0 && gleaner_weak_get(watched) == NULL);
  root = NULL;
  c_collect_fully();
  EXPECT(finalized == 1);
}

static void check_contents(void* object, void* data) {
  EXPECT(strcmp(*(char**)object, "child") == 0 && strcmp(data, "data") == 0);
  EXPECT(gleaner_weak_get(watched) == NULL);
  ++finalized;
}

static void make_a_finalizable_cycle(void) {
  char** object = gleaner_malloc(2 * sizeof *object);
  object[0] = memcpy(gleaner_malloc_pointer_free(6), "child", 6);
  object[1] = (char*)object;
  gleaner_set_finalizer(object, check_contents, memcpy(gleaner_malloc_pointer_free(5), "data", 5));
  watched = gleaner_weak_make(object);
  root = object;
}

static void a_finalizer_runs_once_on_intact_memory(void) {
  finalized = 0;
  c_leaving_no_trace(make_a_finalizable_cycle);
  c_collect_fully();
  c_make_garbage(MIB);
  EXPECT(finalized == 0);
  root = NULL;
  c_collect_fully();
  c_collect_fully();
  EXPECT(finalized == 1);
}

static int* shared_count;

static void replace_remove_and_free(void) {
  void *replaced = gleaner_malloc(8), *removed = gleaner_malloc(8), *freed = gleaner_malloc(8);
  gleaner_set_finalizer(replaced, count_call, &finalized);
  gleaner_set_finalizer(removed, count_call, &finalized);
  gleaner_set_finalizer(freed, count_call, &finalized);
  gleaner_set_finalizer(replaced, count_call, shared_count);
  gleaner_set_finalizer(removed, NULL, NULL);
  watched = gleaner_weak_make(freed);
  gleaner_free(freed);
  gleaner_free(NULL);
  EXPECT(gleaner_weak_get(watched) == NULL);
}

static void a_finalizer_can_be_replaced_or_cancelled(void) {
  int* count = shared_count = calloc(1, sizeof *count);
  finalized = 0;
  c_leaving_no_trace(replace_remove_and_free);
  shared_count = NULL;  // Only this stack holds the data now, which must not put the finalizer off.
  c_collect_fully();
  EXPECT(finalized == 0 && *count == 1);
  free(count);
}

static void young_collections_run_finalizers(void) {
  const uint64_t before = counters().full_collections;
  finalized = 0;
  c_leaving_no_trace(make_finalizable);
  for (int i = 0; i < 1000 && finalized < 1000; ++i) {
    c_make_garbage(MIB);
    gleaner_run_destructors();
  }
  EXPECT(finalized == 1000 && (counters().young_collections > 0 || counters().full_collections > before));
}

static void watch_two_blocks(void) {
  void* block = gleaner_malloc(16);
  watched = gleaner_weak_make(block);
  other = gleaner_weak_make(gleaner_malloc(16));
  EXPECT(gleaner_weak_get(watched) == block && gleaner_weak_equal(watched, gleaner_weak_make(block)));
  EXPECT(gleaner_weak_hash(watched) == gleaner_weak_hash(gleaner_weak_make(block)));
}

static void weak_references_stay_distinct_after_they_clear(void) {
  const gleaner_weak empty = {0, 0};
  c_leaving_no_trace(watch_two_blocks);
  c_collect_fully();
  EXPECT(gleaner_weak_get(watched) == NULL && gleaner_weak_get(other) == NULL && gleaner_weak_get(empty) == NULL);
  EXPECT(!gleaner_weak_equal(watched, other) && !gleaner_weak_equal(watched, empty));
  EXPECT(gleaner_weak_hash(watched) != gleaner_weak_hash(other));
  EXPECT(gleaner_weak_get(gleaner_weak_make(&finalized)) == &finalized);
}

static void keep_alive_holds_a_block(void) {
  void* block = gleaner_malloc(16);
  watched = gleaner_weak_make(block);
  gleaner_collect();
  expect_watched();
  gleaner_keep_alive(block);
}

static void no_pause_puts_pauses_off(void) {
  while (counters().pauses == 0) c_make_garbage(MIB);
  gleaner_begin_no_pause();
  gleaner_begin_no_pause();
  const uint64_t before = counters().pauses;
  c_make_garbage(64 * MIB);
  gleaner_end_no_pause();
  EXPECT(counters().pauses == before);
  gleaner_end_no_pause();
  EXPECT(counters().pauses > before);
}

static void collect_for_takes_the_pauses(void) {
  uint64_t inside = 0;
  for (int frame = 0; frame < 200; ++frame) {
    gleaner_begin_no_pause();
    c_make_garbage(MIB / 4);
    const uint64_t before = counters().pauses;
    while (!gleaner_collect_for(3 * MILLISECOND)) {
    }
    inside += counters().pauses - before;
    gleaner_end_no_pause();
  }
  EXPECT(inside > 0 && counters().reclaimed_bytes > 25 * MIB);
}

static void destructors_can_be_stopped_and_run_by_hand(void) {
  EXPECT(gleaner_stop_destructors(1000 * MILLISECOND));
  c_leaving_no_trace(make_finalizable);
  c_collect_fully();
  EXPECT(gleaner_run_destructors_for(0) == 0 && finalized == 0);
  EXPECT(gleaner_run_destructors_for(INT64_MAX) == 1000 && finalized == 1000);
  c_leaving_no_trace(make_finalizable);
  c_collect_fully();
  EXPECT(gleaner_run_destructors() == 1000 && finalized == 2000);
}

static void external_bytes_bring_a_collection(void) {
  gleaner_keep_alive(gleaner_malloc(16));
  EXPECT(counters().pauses == 0);
  for (int i = 0; i < 1024; ++i) gleaner_add_external_bytes((ptrdiff_t)MIB);
  EXPECT(counters().pauses > 0);
}

static void configure_sets_or_says_why_not(void) {
  char message[GLEANER_MESSAGE_SIZE], brief[6];
  EXPECT(!gleaner_configure("max_heap=8m,leaks=swap", message, sizeof message));
  EXPECT(strstr(message, "leaks cannot change while the program runs") == message);
  EXPECT(!gleaner_configure("leaks=swap", brief, sizeof brief) && strcmp(brief, "leaks") == 0);
  EXPECT(!gleaner_configure("nonsense", NULL, 0) && gleaner_configure(NULL, NULL, 0));
  EXPECT(gleaner_malloc_pointer_free(16 * MIB) != NULL);
  EXPECT(gleaner_configure("max_heap=8m", message, sizeof message) && message[0] == '\0');
  EXPECT(gleaner_malloc_pointer_free(16 * MIB) == NULL);
}

static void stats_write_only_the_given_size(void) {
  gleaner_statistics part;
  memset(&part, 0xff, sizeof part);
  c_collect_fully();
  gleaner_stats(&part, offsetof(gleaner_statistics, live_bytes));
  EXPECT(part.full_collections == counters().full_collections && part.live_bytes == UINT64_MAX);
  EXPECT(counters().longest_pause_ns > 0 && counters().total_stall_ns >= counters().longest_stall_ns);
}

#define CASE(function, options) \
  { #function, function, options }

const struct c_case c_cases[] = {CASE(blocks_are_zeroed_and_aligned, NULL),
                                 CASE(only_scanned_blocks_keep_their_targets, NULL),
                                 CASE(null_comes_at_the_limit, "max_heap=16m"),
                                 CASE(realloc_keeps_the_contents_and_zeroes_the_rest, NULL),
                                 CASE(realloc_keeps_the_kind_and_the_finalizer, NULL),
                                 CASE(a_finalizer_runs_once_on_intact_memory, NULL),
                                 CASE(a_finalizer_can_be_replaced_or_cancelled, NULL),
                                 CASE(young_collections_run_finalizers, "destructors=manual"),
                                 CASE(weak_references_stay_distinct_after_they_clear, NULL),
                                 CASE(keep_alive_holds_a_block, NULL),
                                 CASE(no_pause_puts_pauses_off, "young_size=2m"),
                                 CASE(collect_for_takes_the_pauses, "young_size=2m"),
                                 CASE(destructors_can_be_stopped_and_run_by_hand, ""),
                                 CASE(external_bytes_bring_a_collection, ""),
                                 CASE(configure_sets_or_says_why_not, ""),
                                 CASE(stats_write_only_the_given_size, NULL),
                                 {NULL, NULL, NULL}};
