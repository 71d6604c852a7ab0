// Part of contracts.c: suspending threads, debugging aids, and collections that the program does not ask for.

static atomic_size_t ticks;
static atomic_int keep_ticking;

static void* tick(void* unused) {
  void* held = filled(24);
  for (; keep_ticking; ++ticks) GC_reachable_here(GC_MALLOC(24));
  CHECK(is_filled(held, 0x11, 24));
  return unused;
}
static void* sleep_once(void* unused) {
  CHECK(usleep(300) == 0);
  return unused;
}
static void* tick_between_sleeps(void* unused) {
  for (; keep_ticking; ++ticks) GC_do_blocking(sleep_once, NULL);
  return unused;
}

static void await_tick(void) {
  for (const size_t before = ticks; ticks == before;) usleep(100);
}

static pthread_t ticker;
static size_t thread_events[GC_EVENT_THREAD_UNSUSPENDED + 1];
static void on_thread_event(GC_EventType event, void* thread) {
  thread_events[event] += pthread_equal((pthread_t)thread, ticker) != 0;
}

static void suspending(void) {
  GC_INIT();
  void* (*const works[])(void*) = {tick, tick_between_sleeps};
  for (size_t i = 0; i < COUNT(works); ++i) {
    keep_ticking = 1;
    CHECK(pthread_create(&ticker, NULL, works[i], NULL) == 0);
    for (int round = 0; round < 5; ++round) {
      await_tick();
      GC_suspend_thread(ticker);
      size_t before = ticks;
      memset(thread_events, 0, sizeof thread_events);
      GC_set_on_thread_event(on_thread_event);
      collect_and_churn();
      GC_set_on_thread_event(NULL);
      usleep(1000);
      CHECK(GC_is_thread_suspended(ticker) && ticks == before && thread_events[GC_EVENT_THREAD_SUSPENDED] != 0);
      CHECK(thread_events[GC_EVENT_THREAD_SUSPENDED] == thread_events[GC_EVENT_THREAD_UNSUSPENDED]);
      GC_resume_thread(ticker);
      await_tick();

      GC_stop_world_external();
      before = ticks;
      usleep(2000);
      CHECK(ticks == before);
      GC_start_world_external();
    }
    keep_ticking = 0;
    CHECK(!GC_is_thread_suspended(ticker) && pthread_join(ticker, NULL) == 0);
  }
}

static size_t corrections;
static void correct_to_whole_stack(void** stack_pointer, void* thread) {
  corrections += pthread_equal((pthread_t)thread, pthread_self()) != 0 && *stack_pointer != NULL;
  *stack_pointer = (char*)*stack_pointer - 4 * kMiB;
}

/// Debian 12's headers lack this function, which version 8.2.8 has.
static void correcting_stack_pointers(void) {
  void (*set)(void (*)(void**, void*)) = NULL;
  *(void**)&set = dlsym(RTLD_DEFAULT, "GC_set_sp_corrector");
  CHECK(set != NULL);
  set(correct_to_whole_stack);
  collect();
  CHECK(corrections == 1);
}

static void* in_filtered_data[kMany];
static int accept_all_but_our_data(const char* library, void* start, size_t size) {
  (void)library;
  return (size_t)((char*)in_filtered_data - (char*)start) >= size;
}

static void filtering_static_roots(void) {
  atomic_size_t* counter = new_counter();
  fill_with_watched(in_filtered_data, counter);
  collect();
  CHECK(*counter == 0 && GC_is_tmp_root(in_filtered_data) && !GC_is_tmp_root(counter));
  GC_register_has_static_roots_callback(accept_all_but_our_data);
  collect();
  CHECK(most(*counter) && !GC_is_tmp_root(in_filtered_data));
}

// Debian exports these two, though no installed header declares them.
void GC_incr_bytes_allocd(size_t bytes);
void GC_incr_bytes_freed(size_t bytes);

static size_t complaints;
static void count_complaint(void* pointer) { complaints += pointer != NULL; }
static void count_two_pointer_complaint(void* pointer, void* other) { complaints += pointer != other; }

static void pointer_checks(void) {
  GC_set_all_interior_pointers(0);
  GC_INIT();
  GC_same_obj_print_proc = count_two_pointer_complaint;
  GC_is_valid_displacement_print_proc = GC_is_visible_print_proc = count_complaint;
  char* object = GC_MALLOC(64);
  GC_register_displacement(3);
  CHECK(GC_same_obj(object + 63, object) && GC_is_valid_displacement(object + 3) && GC_is_visible(object + 8));
  CHECK(complaints == 0 && GC_same_obj(object, GC_MALLOC(64)) && GC_is_valid_displacement(object + 5));
  CHECK(GC_is_visible(GC_MALLOC_ATOMIC(8)) && complaints == 3);

  CHECK(GC_get_size_map_at(17) == GC_size(GC_MALLOC(17)) && GC_get_size_map_at(-1) == (size_t)-1);
  const size_t allocated = GC_get_total_bytes(), freed = GC_get_expl_freed_bytes_since_gc();
  GC_incr_bytes_allocd(1000);
  GC_incr_bytes_freed(500);
  CHECK(GC_get_total_bytes() == allocated + 1000 && GC_get_expl_freed_bytes_since_gc() == freed + 500);
}

static void executable_pages(void) {
  GC_set_pages_executable(1);
  GC_INIT();
  const unsigned char returns_seven[] = {0xb8, 7, 0, 0, 0, 0xc3};
  for (size_t i = 0; i < 3000; ++i) {
    void* (*const allocators[])(size_t) = {GC_malloc, GC_malloc_atomic, GC_malloc_uncollectable};
    int (*code)(void) = NULL;
    *(void**)&code = memcpy(allocators[i % 3](i % 100 == 0 ? 90000 : 700), returns_seven, sizeof returns_seven);
    CHECK(code() == 7 && GC_get_pages_executable());
  }
  collect();
}

static void describe_as_widget(void* object, char* text) {
  snprintf(text, GC_TYPE_DESCR_LEN, "widget %d", *(int*)object);
}

APART static void leak_some(int kind) {
  for (int i = 0; i < 10; ++i) {
    GC_debug_free(GC_debug_malloc(30, "freed.c", 1));
    GC_reachable_here(GC_debug_malloc(20, "leaky.c", 2));
    *(int*)GC_generic_malloc(20, kind) = 42;
  }
}

/// The caller reads what these two print.
static void finding_leaks(void) {
  GC_set_find_leak(1);
  GC_INIT();
  static void* volatile kept;
  kept = GC_debug_malloc(20, "kept.c", 3);
  const int kind = new_kind(GC_DS_LENGTH, 1);
  GC_register_describe_type_fn(kind, describe_as_widget);
  leak_some(kind);
  CHECK(GC_general_register_disappearing_link((void**)&kept, kept) == GC_UNIMPLEMENTED);
}

static void dumps(void) {
  static void* link;
  void* object = watched(NULL);
  GC_register_long_link(&link, object);
  void* freed = GC_MALLOC(100);
  GC_free(freed);
  printf("%p %p %p\n", object, (void*)&link, freed);
  fflush(stdout);
  GC_print_free_list(GC_I_NORMAL, 7);
  GC_dump_regions();
  GC_dump_finalization();
}

static void polling_the_heap_size(void) {
  for (size_t made = 0; made < 64 * kMiB; made += 4 * 256) {
    for (int i = 0; i < 4; ++i) GC_reachable_here(GC_MALLOC(250));
    CHECK(GC_get_heap_size() < 48 * kMiB);
  }
  CHECK(GC_get_gc_no() > 0);
}

static size_t buffers_freed;
static void free_buffer(void* handle, void* unused) {
  (void)unused;
  free(*(void**)handle);
  ++buffers_freed;
}

static void handles_that_own_buffers(void) {
  for (size_t made = 1; made <= 400; ++made) {
    void** handle = GC_MALLOC(32);
    *handle = memset(malloc(kMiB), 1, kMiB);
    GC_REGISTER_FINALIZER(handle, free_buffer, NULL, NULL, NULL);
    CHECK(made - buffers_freed < 150);
  }
}

APART static void make_a_spike(void) {
  void* volatile* objects = GC_MALLOC(60000 * sizeof(void*));
  for (size_t i = 0; i < 60000; ++i) objects[i] = filled(1000);
  for (size_t i = 0; i < 60000; ++i) objects[i] = NULL;
}

static void going_quiet(void) {
  make_a_spike();
  for (int naps = 0; GC_get_heap_size() > 30 * kMiB; ++naps) {
    CHECK(naps < 600 && usleep(50000) == 0);
    GC_reachable_here(GC_MALLOC(32));
  }
}

/// Lisp systems turn on traps. The heap is big enough for the collector to start its threads.
static void trapping_arithmetic(void) {
  feclearexcept(FE_ALL_EXCEPT);
  feenableexcept(FE_ALL_EXCEPT);
  make_a_spike();
  provoke(3);
  collect();
  CHECK(fetestexcept(FE_ALL_EXCEPT) == 0 && fegetexcept() == FE_ALL_EXCEPT);
}

static atomic_int requests_may_start;
static void await_turn(int turn) {
  while (requests_may_start < turn) usleep(100);
}

static void* stop_and_start_world(void* unused) {
  await_turn(1);
  GC_stop_world_external();
  GC_start_world_external();
  return unused;
}
static void* suspend_and_resume(void* thread) {
  await_turn(2);
  GC_suspend_thread(*(pthread_t*)thread);
  GC_resume_thread(*(pthread_t*)thread);
  return NULL;
}
static void* fork_and_stop_world(void* unused) {
  await_turn(2);
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    stop_and_start_world(NULL);
    _exit(0);
  }
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  return unused;
}

/// Two threads queue for the allocation lock, so the second gets it just after the first has asked it to stop.
static void competing_suspensions(void) {
  GC_INIT();
  alarm(60);
  for (int round = 0; round < 20; ++round) {
    pthread_t stopper, rival;
    requests_may_start = 0;
    CHECK(pthread_create(&stopper, NULL, stop_and_start_world, NULL) == 0);
    CHECK(pthread_create(&rival, NULL, round % 2 == 0 ? suspend_and_resume : fork_and_stop_world, &stopper) == 0);
    GC_alloc_lock();
    for (; requests_may_start < 2; usleep(3000)) ++requests_may_start;
    GC_alloc_unlock();
    CHECK(pthread_join(rival, NULL) == 0 && pthread_join(stopper, NULL) == 0);
  }
}
