// Part of contracts.c: threads, the allocation lock and fork.

static void* allocate_actively(void* unused) {
  void* object = filled(24);
  provoke(1);
  return is_filled(object, 0x11, 24) ? object : unused;
}

static void* block_a_while(void* unused) {
  CHECK(usleep(2000) == 0);
  return GC_call_with_gc_active(allocate_actively, unused);
}

static void* work(void* argument) {
  atomic_size_t* counter = new_counter();
  void* held[kMany];
  fill_with_watched(held, counter);
  drop_watched(new_counter());
  CHECK(GC_thread_is_registered() && GC_do_blocking(block_a_while, NULL) != NULL);
  CHECK(*counter == 0 && is_filled(held[kMany - 1], 0x11, 40) && is_filled(argument, 0x11, 24));
  pthread_exit(filled(56));
}

static void* register_and_work(struct GC_stack_base* base, void* argument) {
  struct GC_stack_base whole;
  CHECK(GC_get_stack_base(&whole) == GC_SUCCESS && (char*)whole.mem_base >= (char*)base->mem_base);
  CHECK(!GC_thread_is_registered() && GC_register_my_thread(base) == GC_SUCCESS);
  CHECK(GC_register_my_thread(base) == GC_DUPLICATE && allocate_actively(NULL) != NULL);
  CHECK(GC_unregister_my_thread() == GC_SUCCESS && !GC_thread_is_registered());
  return argument;
}

static void* foreign_thread(void* argument) { return GC_call_with_stack_base(register_and_work, argument); }

#pragma push_macro("pthread_create")
#undef pthread_create
static int create_foreign_thread(pthread_t* thread) { return pthread_create(thread, NULL, foreign_thread, NULL); }
#pragma pop_macro("pthread_create")

static void threads(void) {
  pthread_t ours[3], foreign;
  GC_allow_register_threads();
  for (size_t i = 0; i < COUNT(ours); ++i) CHECK(pthread_create(&ours[i], NULL, work, filled(24)) == 0);
  CHECK(create_foreign_thread(&foreign) == 0 && pthread_join(foreign, NULL) == 0 && GC_thread_is_registered());
  for (size_t i = 0; i < COUNT(ours); ++i) {
    void* result = NULL;
    usleep(5000);
    collect_and_churn();  // Most likely after the thread has ended.
    CHECK(pthread_join(ours[i], &result) == 0 && is_filled(result, 0x11, 56));
  }
}

static atomic_int keep_collecting;
static void* collect_until_told(void* unused) {
  do {
    churn(256 * kKiB);
    GC_gcollect();
  } while (keep_collecting);
  return unused;
}

static void* reveal_slowly(void* link) {
  const GC_hidden_pointer hidden = *(volatile GC_hidden_pointer*)link;
  const GC_word before = GC_get_gc_no();
  usleep(500);
  CHECK(GC_get_gc_no() == before && *(volatile GC_hidden_pointer*)link == hidden);
  return hidden != 0 ? GC_REVEAL_POINTER(hidden) : NULL;
}

static void allocation_lock(void) {
  static GC_hidden_pointer link;
  pthread_t collector;
  keep_collecting = 1;
  CHECK(pthread_create(&collector, NULL, collect_until_told, NULL) == 0);
  for (const GC_word goal = GC_get_gc_no() + 10; GC_get_gc_no() < goal; usleep(200)) {
    void* object = filled(24);
    GC_general_register_disappearing_link((void**)&link, object);
    link = GC_HIDE_POINTER(object);
    GC_reachable_here(object);
    object = GC_call_with_alloc_lock(reveal_slowly, &link);
    CHECK(object == NULL || is_filled(object, 0x11, 24));
  }
  keep_collecting = 0;
  CHECK(pthread_join(collector, NULL) == 0);
}

static atomic_int is_halfway, pauses_halfway, naps_after_wake;
static void look_for_halfway(GC_EventType event) {
  if (event == GC_EVENT_POST_STOP_WORLD) pauses_halfway += is_halfway;
}

enum { kTrapFlag = 0x100 };

/// Steps up to the system call that wakes the lock's next holder, and then gives up the processor.
static void nap_after_wake(int signal, siginfo_t* info, void* context) {
  static int was_at_call;
  (void)signal;
  if (was_at_call || !is_halfway) ((ucontext_t*)context)->uc_mcontext.gregs[REG_EFL] &= ~kTrapFlag;
  if (was_at_call) {
    naps_after_wake += 1;
    usleep(5000);
  }
  was_at_call = !was_at_call && is_halfway && memcmp(info->si_addr, "\x0f\x05", 2) == 0;
}

static void* go_halfway(void* unused) {
  is_halfway = 1;
  usleep(20000);  // The collecting thread comes to sleep on the lock.
  __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | kTrapFlag);
  return unused;
}

static void* collect_once_halfway(void* unused) {
  while (!is_halfway && keep_collecting) usleep(100);
  GC_gcollect();
  return unused;
}

// Guile moves a stack under the lock, and mends its pointer just after.
static void finishing_after_the_lock(void) {
  const struct sigaction stepping = {.sa_sigaction = nap_after_wake, .sa_flags = SA_SIGINFO};
  CHECK(sigaction(SIGTRAP, &stepping, NULL) == 0);
  GC_gcollect();
  GC_set_on_collection_event(look_for_halfway);
  for (int round = 0; round < 100 && naps_after_wake < 2; ++round) {
    const GC_word before = GC_get_gc_no();
    pthread_t collector;
    keep_collecting = 1;
    CHECK(pthread_create(&collector, NULL, collect_once_halfway, NULL) == 0);
    GC_call_with_alloc_lock(go_halfway, NULL);
    is_halfway = 0;
    keep_collecting = 0;
    CHECK(pthread_join(collector, NULL) == 0 && GC_get_gc_no() > before);
  }
  CHECK(naps_after_wake == 2 && pauses_halfway == 0);
}

static void forking(void) {
  pthread_t collector;
  GC_set_handle_fork(1);
  keep_collecting = 1;
  CHECK(pthread_create(&collector, NULL, collect_until_told, NULL) == 0);
  void* kept = filled(24);
  for (int round = 0; round < 3; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      atomic_size_t* counter = new_counter();
      drop_watched(counter);
      collect_and_churn();
      _exit(most(*counter) && is_filled(kept, 0x11, 24) ? 0 : 1);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
  keep_collecting = 0;
  CHECK(pthread_join(collector, NULL) == 0);
}

static void* use_uncollectables(void* unused) {
  void* blocks[400];
  for (size_t i = 0; i < COUNT(blocks); ++i) {
    CHECK(is_filled(blocks[i] = GC_malloc_uncollectable(2 * i), 0, 2 * i));
    memset(blocks[i], 0x11, 2 * i);
  }
  for (size_t i = 0; i < COUNT(blocks); ++i) GC_free(blocks[i]);
  return unused;
}

static void threads_that_come_and_go(void) {
  for (int round = 0; round < 200; ++round) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, use_uncollectables, NULL) == 0 && pthread_join(thread, NULL) == 0);
  }
  CHECK(GC_get_non_gc_bytes() == 0 && GC_get_memory_use() < 4 * kMiB);
}

/// The kernel allows this only to a process with one thread.
static void unsharing(void) {
  GC_set_markers_count(2);
  GC_start_mark_threads();
  CHECK(unshare(CLONE_THREAD) == 0);
  collect();
}

static sigjmp_buf landing;
static void jump_to_landing(int signal) { siglongjmp(landing, signal); }

static void raise_alarm(void) { CHECK(raise(SIGALRM) == 0); }

static void jumping_out_of_collections(void) {
  CHECK(signal(SIGALRM, jump_to_landing) != SIG_ERR);
  GC_set_start_callback(raise_alarm);
  if (sigsetjmp(landing, 1) == 0) {
    GC_gcollect();
    CHECK(!"the handler never ran");
  }
  GC_set_start_callback(NULL);
  collect();
}

APART static void install_local_signal_stack(void) {
  char local[16 * kKiB];
  const stack_t stack = {local, 0, sizeof local};
  CHECK(sigaltstack(&stack, NULL) == 0);
}

APART static void be_stopped_with_live_frame(void) {
  char live[32 * kKiB];
  GC_reachable_here(memset(live, 0x11, sizeof live));
  for (const GC_word goal = GC_get_gc_no() + 3; GC_get_gc_no() < goal;) sched_yield();
  GC_reachable_here(&live[0]);
  CHECK(is_filled(live, 0x11, sizeof live));
}

/// Asymptote's alternate stack is a local array of a function that has returned.
static void dead_signal_stack(void) {
  pthread_t collector;
  keep_collecting = 1;
  CHECK(pthread_create(&collector, NULL, collect_until_told, NULL) == 0);
  install_local_signal_stack();
  be_stopped_with_live_frame();
  keep_collecting = 0;
  CHECK(pthread_join(collector, NULL) == 0);
}

static atomic_int late_enablings, is_holding_off_stops;

/// Holds off the signal that stops it, which libc's calls cannot block, and enables collection before it gives way.
static void* enable_when_signalled(void* unused) {
  const uint64_t all = ~(uint64_t)0;
  CHECK(syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof all) == 0);
  is_holding_off_stops = 1;
  for (uint64_t pending = 0; pending == 0;) CHECK(syscall(SYS_rt_sigpending, &pending, sizeof pending) == 0);
  GC_dont_gc = 0;
  ++late_enablings;
  CHECK(syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &all, NULL, sizeof all) == 0);
  return unused;
}

static int disable_and_go_on(void) {
  GC_dont_gc = 1;
  return 0;
}

static void enabling_as_the_world_stops(void) {
  pthread_t enabler;
  GC_INIT();
  GC_set_on_collection_event(on_event);
  GC_set_stop_func(disable_and_go_on);
  CHECK(pthread_create(&enabler, NULL, enable_when_signalled, NULL) == 0);
  while (!is_holding_off_stops) sched_yield();
  for (size_t made = 0; late_enablings == 0; ++made) {
    CHECK(made < kMiB);
    GC_dont_gc = 0;
    GC_reachable_here(GC_MALLOC(200));
  }
  GC_set_stop_func(never_stop);
  GC_dont_gc = 0;
  CHECK(pthread_join(enabler, NULL) == 0);
  collect();
  CHECK(events[GC_EVENT_MARK_END] == events[GC_EVENT_END]);
}
