// Part of contracts.c: allocating and freeing.

static void sizes_and_bases(void) {
  static const size_t kSizes[] = {0, 1, 15, 16, 17, 256, 2048, 16383, 16384, 32768, 100000, 2 * kMiB};
  char* ends[COUNT(kSizes)];
  for (size_t i = 0; i < COUNT(kSizes); ++i) {
    char* object = GC_malloc(kSizes[i]);
    CHECK((uintptr_t)object % 16 == 0 && is_filled(object, 0, kSizes[i]) && GC_size(object) >= kSizes[i]);
    CHECK(GC_base(object + kSizes[i] / 2) == object && GC_is_heap_ptr(object));
    ends[i] = (char*)memset(object, 0x11, kSizes[i]) + kSizes[i];
  }
  collect_and_churn();
  for (size_t i = 0; i < COUNT(kSizes); ++i) {
    char* object = GC_base(ends[i]);
    CHECK(object + kSizes[i] == ends[i] && is_filled(object, 0x11, kSizes[i]));
  }
  void* block = calloc(1, 64);
  CHECK(GC_base(block) == NULL && !GC_is_heap_ptr(block) && GC_base(&block) == NULL && GC_base(NULL) == NULL);
  free(block);
  CHECK(strcmp(GC_strdup("gleaner"), "gleaner") == 0 && strcmp(GC_strndup("gleaner", 5), "glean") == 0);
  CHECK(GC_strdup(NULL) == NULL);
}

static void realloc_keeps_and_zeroes(void) {
  size_t size = 1;
  char* object = memset(GC_realloc(NULL, size), 0x22, size);
  for (size_t larger = 2; larger < kMiB; size = larger, larger += larger / 3 + 1) {
    object = GC_realloc(object, larger);
    CHECK(is_filled(object, 0x22, size) && is_filled(object + size, 0, larger - size));
    memset(object, 0x22, larger);
    // What a shrink cuts off does not come back.
    object = GC_realloc(GC_realloc(object, size), larger);
    CHECK(is_filled(object, 0x22, size) && is_filled(object + size, 0, larger - size));
    memset(object, 0x22, larger);
  }
  CHECK(GC_realloc(object, 0) == NULL);
  void* kinds[] = {GC_malloc_atomic(8), GC_malloc(8), GC_malloc_uncollectable(8), GC_malloc_atomic_uncollectable(8)};
  for (int kind = 0; kind < 4; ++kind) CHECK(GC_get_kind_and_size(GC_realloc(kinds[kind], 5000), NULL) == kind);
}

static void aligned_and_typed(void) {
  for (size_t alignment = 8; alignment <= 4096; alignment *= 2) {
    void* object = NULL;
    CHECK((uintptr_t)GC_memalign(alignment, 24) % alignment == 0);
    CHECK(GC_posix_memalign(&object, alignment, 20000) == 0 && (uintptr_t)object % alignment == 0);
    CHECK(GC_posix_memalign(&object, 3 * alignment, 8) == EINVAL);
  }
  const GC_word bitmap[] = {2};
  void** typed = GC_calloc_explicitly_typed(3, 16, GC_make_descriptor(bitmap, 2));
  CHECK(is_filled(typed, 0, 48));
  typed[5] = filled(24);
  collect_and_churn();
  CHECK(is_filled(typed[5], 0x11, 24));
}

APART static GC_hidden_pointer hidden_holder(void* (*allocate)(size_t), atomic_size_t* counter) {
  void** holder = allocate(kMany * sizeof(void*));
  fill_with_watched(holder, counter);
  return GC_HIDE_POINTER(holder);
}

static void what_is_scanned(void) {
  atomic_size_t *in_atomic = new_counter(), *in_uncollectable = new_counter(), *in_both = new_counter();
  void** atomic = GC_malloc_atomic(kMany * sizeof(void*));
  fill_with_watched(atomic, in_atomic);
  const volatile GC_hidden_pointer uncollectable = hidden_holder(GC_malloc_uncollectable, in_uncollectable);
  const volatile GC_hidden_pointer both = hidden_holder(GC_malloc_atomic_uncollectable, in_both);
  provoke(2);
  collect_and_churn();
  CHECK(most(*in_atomic) && *in_uncollectable == 0 && most(*in_both));
  CHECK(GC_get_kind_and_size(GC_REVEAL_POINTER(both), NULL) == 3);
  GC_reachable_here(atomic);
  const GC_word before = GC_get_non_gc_bytes();
  GC_free(GC_REVEAL_POINTER(uncollectable));
  GC_free(GC_REVEAL_POINTER(both));
  CHECK(before - GC_get_non_gc_bytes() >= 2 * kMany * sizeof(void*));
  collect();
  CHECK(most(*in_uncollectable));
}

static void lists_of_many(void) {
  void* list = NULL;
  void* tiny_lists[GC_TINY_FREELISTS] = {0};
  void** chain = NULL;
  for (uintptr_t i = 0; i < 20000; ++i) {
    if (list == NULL) list = GC_malloc_many(24);
    void** cell = list;
    list = GC_NEXT(cell);
    CHECK(cell[1] == NULL && cell[2] == NULL && GC_size(cell) >= 24);
    cell[0] = chain;
    cell[1] = (void*)i;
    GC_MALLOC_ATOMIC_WORDS(cell[2], 2, tiny_lists);
    *(uintptr_t*)cell[2] = i;
    chain = cell;
    if (i % 9001 == 0) collect_and_churn();
  }
  for (uintptr_t i = 20000; i-- > 0; chain = chain[0]) CHECK(chain[1] == (void*)i && *(uintptr_t*)chain[2] == i);
}

/// Freed objects wait for reuse across collections, and no two holders may ever get the same one.
static void free_and_reuse(void) {
  enum { kSlots = 512 };
  struct {
    void* object;
    size_t size;
  }* slots = GC_MALLOC(kSlots * sizeof *slots);
  uint32_t random = 1;
  for (int step = 0; step < 30000; ++step) {
    random = random * 1664525 + 1013904223;
    const unsigned slot = random >> 23;
    CHECK(is_filled(slots[slot].object, slot % 251, slots[slot].size));
    if (step % 3 != 0) GC_free(slots[slot].object);
    const size_t size = slots[slot].size = (random >> 8) % (step % 500 == 0 ? 40000 : 200);
    void* object = slots[slot].object = step % 2 == 0 ? GC_malloc(size) : GC_malloc_atomic(size);
    CHECK(step % 2 != 0 || is_filled(object, 0, size));
    memset(object, slot % 251, size);
    if (step % 10007 == 0) collect();
  }
}

static void flat_memory(void) {
  churn(256 * kMiB);
  CHECK(GC_get_gc_no() > 0 && GC_get_heap_size() < 64 * kMiB);
  GC_disable();
  void* batch[1000];
  for (int round = 0; round < 300; ++round) {
    for (size_t i = 0; i < COUNT(batch); ++i) batch[i] = i % 2 == 0 ? GC_malloc(i) : GC_malloc_atomic(i);
    for (size_t i = 0; i < COUNT(batch); ++i) GC_free(batch[i]);
    GC_free(GC_malloc(300 * kKiB));
  }
  CHECK(GC_get_heap_size() < 64 * kMiB && GC_get_expl_freed_bytes_since_gc() > 200 * kMiB);
}

/// The caller reads the reports.
static void debug_forms(void) {
  char* text = GC_debug_realloc(GC_debug_strdup("gleaner", "first.c", 1), 100, "second.c", 2);
  void** cell = GC_debug_malloc(16, "third.c", 3);
  CHECK(strcmp(text, "gleaner") == 0 && is_filled(cell, 0, 16) && GC_USR_PTR_FROM_BASE(GC_base(cell)) == cell);
  char* volatile unbounded = text;
  memset(unbounded, 'x', 101);
  collect();
  unbounded = GC_debug_malloc_uncollectable(8, "fourth.c", 4);
  unbounded[8] = 0;
  GC_debug_free(unbounded);
  GC_debug_free(cell);
  GC_debug_free(text);
}

/// The caller reads the reports.
static void bad_frees(void) {
  void* object = GC_malloc(24);
  GC_free(object);
  GC_free(object);
  CHECK(GC_malloc(24) != GC_malloc(24));
  char* block = strdup("mine");
  GC_free(block);
  CHECK(strcmp(block, "mine") == 0);
  free(block);
}
