// Part of contracts.c: roots, settings, hooks and statistics.

static void roots(void) {
  static void* excluded[kMany];
  atomic_size_t *in_added = new_counter(), *in_excluded = new_counter();
  void** added = GC_malloc_atomic(kMany * sizeof(void*));
  GC_add_roots(added, added + kMany);
  GC_exclude_static_roots(excluded, excluded + kMany);
  fill_with_watched(added, in_added);
  fill_with_watched(excluded, in_excluded);
  GC_remove_roots(added + 1, added + kMany);  // Only whole ranges go.
  provoke(2);
  collect();
  CHECK(*in_added == 0 && most(*in_excluded));
  GC_remove_roots(added, added + kMany);
  collect();
  CHECK(most(*in_added));

  GC_clear_exclusion_table();
  in_excluded = new_counter();
  fill_with_watched(excluded, in_excluded);
  collect();
  CHECK(*in_excluded == 0 && is_filled(excluded[0], 0x11, 40));
}

static void hold_and_collect(void) {
  atomic_size_t* counter = new_counter();
  void* held[kMany];
  fill_with_watched(held, counter);
  collect_and_churn();
  CHECK(*counter == 0 && is_filled(held[0], 0x11, 40));
}

static void excluded_fiber(void) {
  static char stack[128 * kKiB];
  static ucontext_t back, fiber;
  GC_exclude_static_roots(stack, stack + sizeof stack);
  CHECK(getcontext(&fiber) == 0);
  fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  fiber.uc_link = &back;
  makecontext(&fiber, hold_and_collect, 0);
  CHECK(swapcontext(&back, &fiber) == 0);
  memset(stack, 0, sizeof stack);
  GC_clear_exclusion_table();
}

static int always_stop(void) { return 1; }
static int never_stop(void) { return 0; }

static void disabling(void) {
  atomic_size_t* counter = new_counter();
  GC_disable();
  GC_disable();
  const GC_word before = GC_get_gc_no();
  drop_watched(counter);
  GC_enable();
  churn(20 * kMiB);
  GC_gcollect();
  CHECK(GC_is_disabled() && GC_try_to_collect(never_stop) == 0);
  GC_enable();
  GC_dont_gc = 1;
  GC_gcollect();
  GC_dont_gc = 0;
  GC_set_disable_automatic_collection(1);
  churn(kMiB);
  CHECK(GC_try_to_collect(always_stop) == 0 && GC_get_gc_no() == before && *counter == 0);
  CHECK(GC_try_to_collect(never_stop) == 1 && most(*counter));
  GC_set_disable_automatic_collection(0);
  for (int rounds = 0; GC_collect_a_little(); ++rounds) CHECK(rounds < 1000000);
}

static pthread_t hooked_thread;
static size_t starts, events[GC_EVENT_THREAD_UNSUSPENDED + 1];
static void on_start(void) {
  CHECK(pthread_equal(pthread_self(), hooked_thread));
  ++starts;
}
static void on_event(GC_EventType event) { ++events[event]; }

static void hooks(void) {
  collect();
  hooked_thread = pthread_self();
  GC_set_start_callback(on_start);
  GC_set_on_collection_event(on_event);
  const GC_word before = GC_gc_no;
  provoke(5);
  collect();
  CHECK(GC_get_start_callback() == on_start && starts == GC_gc_no - before);
  CHECK(events[GC_EVENT_START] == starts && events[GC_EVENT_END] == starts);
  CHECK(events[GC_EVENT_PRE_STOP_WORLD] >= starts &&
        events[GC_EVENT_PRE_STOP_WORLD] == events[GC_EVENT_POST_START_WORLD]);
  GC_set_start_callback(NULL);
  GC_set_on_collection_event(NULL);
}

static void statistics(void) {
  collect();
  GC_disable();
  const size_t total = GC_get_total_bytes();
  CHECK(GC_get_bytes_since_gc() < 64 * kKiB);
  void* kept = GC_malloc_atomic(8 * kMiB);
  struct GC_prof_stats_s profile;
  CHECK(GC_get_prof_stats(&profile, sizeof profile) == sizeof profile && profile.gc_no == GC_get_gc_no());
  CHECK(profile.bytes_allocd_since_gc >= 8 * kMiB && GC_get_total_bytes() - total >= 8 * kMiB);
  GC_word size = 0, free_bytes = 0;
  GC_get_heap_usage_safe(&size, &free_bytes, NULL, NULL, NULL);
  CHECK(size - free_bytes >= 8 * kMiB && free_bytes < size && GC_get_version() >> 8 == 0x802);
  GC_enable();
  GC_free(kept);
  GC_gcollect_and_unmap();
  CHECK(GC_get_heap_size() + 4 * kMiB < size && GC_get_unmapped_bytes() >= 4 * kMiB);
}

static void settings_before_init(void) {
  GC_set_all_interior_pointers(0);
  GC_set_free_space_divisor(7);
  GC_set_markers_count(3);
  GC_set_no_dls(1);
  CHECK(!GC_is_init_called() && GC_base(&starts) == NULL && GC_invoke_finalizers() == 0);
  GC_INIT();
  GC_start_mark_threads();
  CHECK(GC_is_init_called() && GC_get_free_space_divisor() == 7 && GC_no_dls == 1 && GC_get_parallel() == 2);
  CHECK(GC_size(GC_malloc(16)) == 16 && GC_size(GC_malloc(17)) == 32 && GC_malloc(0) != NULL);
  CHECK(GC_stackbottom > (char*)__builtin_frame_address(0));
  const size_t size = GC_get_heap_size();
  CHECK(GC_expand_hp(64 * kMiB) && GC_get_heap_size() >= size + 64 * kMiB);
  const GC_word before = GC_get_gc_no();
  churn(32 * kMiB);
  CHECK(GC_get_gc_no() == before);
  provoke(1);
}

static size_t warnings, refused_size;
static void count_warning(char* format, GC_word argument) {
  CHECK(strstr(format, "GC Warning") != NULL && argument != 0);
  ++warnings;
}
static void* note_refusal(size_t size) {
  refused_size = size;
  return NULL;
}

APART static size_t fill_heap(void* (*allocate)(size_t)) {
  void* blocks[64] = {0};
  size_t count = 0;
  while ((blocks[count] = allocate(kMiB)) != NULL) CHECK(++count < COUNT(blocks));
  for (size_t i = 0; i < count; ++i) GC_free(blocks[i]);
  return count;
}

static void out_of_memory(void) {
  GC_set_max_heap_size(16 * kMiB);
  GC_set_warn_proc(count_warning);
  GC_set_oom_fn(note_refusal);
  churn(64 * kMiB);
  const volatile size_t absurd = SIZE_MAX - 8;
  CHECK(warnings == 0 && GC_malloc(absurd) == NULL && refused_size == absurd && warnings == 1);
  CHECK(fill_heap(GC_malloc) >= 10 && refused_size == kMiB && fill_heap(GC_malloc_uncollectable) <= 16);
  CHECK(!GC_expand_hp(32 * kMiB));
  GC_disable();
  GC_set_max_heap_size(48 * kMiB);
  CHECK(fill_heap(GC_malloc_atomic) >= 30);
}

/// The caller reads this.
static void print_environment(void) {
  GC_INIT();
  GC_start_mark_threads();
  GC_set_warn_proc(GC_ignore_warn_proc);
  const size_t initial = GC_get_heap_size();
  GC_gcollect();
  const GC_word collections = GC_get_gc_no();
  printf("heap=%zu markers=%d divisor=%lu collections=%lu big=%d\n", initial / kMiB, GC_get_parallel() + 1,
         GC_get_free_space_divisor(), collections, GC_malloc_atomic(200 * kMiB) != NULL);
}

APART static void write_watched(int file, atomic_size_t* counter) {
  void* objects[kMany];
  fill_with_watched(objects, counter);
  CHECK(write(file, objects, sizeof objects) == sizeof objects);
  explicit_bzero(objects, sizeof objects);
}

static void roots_in_a_read_only_file(void) {
  enum { kPastTheEnd = 16 * kKiB };
  const int sharings[] = {MAP_SHARED, MAP_PRIVATE};
  for (size_t i = 0; i < COUNT(sharings); ++i) {
    atomic_size_t* counter = new_counter();
    FILE* file = tmpfile();
    CHECK(file != NULL);
    char* view = mmap(NULL, kPastTheEnd, PROT_READ, sharings[i], fileno(file), 0);
    CHECK(view != MAP_FAILED);
    GC_add_roots(view, view + kPastTheEnd);
    write_watched(fileno(file), counter);
    provoke(2);
    collect();
    CHECK(*counter == 0);
    GC_remove_roots(view, view + kPastTheEnd);
    collect();
    CHECK(most(*counter) && munmap(view, kPastTheEnd) == 0 && fclose(file) == 0);
  }
}
