// Part of contracts.c: custom kinds, mark procedures, pushed roots and mark bits.

/// Makes objects whose second word holds one watched object, and whose third holds another.
APART static void** make_holders(void* (*allocate)(void), atomic_size_t* in_second, atomic_size_t* in_third) {
  void** holders = GC_MALLOC(kMany * sizeof(void*));
  for (size_t i = 0; i < kMany; ++i) holders[i] = allocate();
  collect();  // The holders are old before they point at anything.
  for (size_t i = 0; i < kMany; ++i) {
    ((void**)holders[i])[1] = watched(in_second);
    ((void**)holders[i])[2] = watched(in_third);
  }
  return holders;
}

static void only_second_word_counts(void* (*allocate)(void)) {
  atomic_size_t *in_second = new_counter(), *in_third = new_counter();
  void** holders = make_holders(allocate, in_second, in_third);
  provoke(3);
  collect_and_churn();
  CHECK(*in_second == 0 && most(*in_third));
  for (size_t i = 0; i < kMany; ++i) CHECK(is_filled(((void**)holders[i])[1], 0x11, 40));
  memset(holders, 0, kMany * sizeof(void*));
  collect();
  CHECK(most(*in_second));
}

static const GC_word kSecondWord = (GC_word)1 << 62 | GC_DS_BITMAP;
static int present_kind;
static GC_descr present_descriptor;
static const GC_word* present_type;

static void* of_kind(void) { return GC_generic_malloc(32, present_kind); }
static void* with_own_descriptor(void) {
  GC_word* object = of_kind();
  object[3] = kSecondWord;
  return object;
}
static void* explicitly_typed(void) { return GC_malloc_explicitly_typed(1000, present_descriptor); }
static void* in_typed_array(void) { return (char*)GC_calloc_explicitly_typed(700, 24, present_descriptor) + 24 * 699; }
static void* of_gcj_type(void) { return GC_gcj_malloc(32, (void*)present_type); }
static void* of_debug_gcj_type(void) { return GC_debug_gcj_malloc(32, (void*)present_type, "here.c", 1); }

/// Its argument says which word holds the pointer. It calls malloc, as the mark procedures of C++ programs do.
static struct GC_ms_entry* mark_one_word(GC_word* object, struct GC_ms_entry* top, struct GC_ms_entry* limit,
                                         GC_word word) {
  void* volatile scratch = malloc(48);
  free(scratch);
  void** field = (void**)object + word;
  return GC_MARK_AND_PUSH(*field, top, limit, field);
}
static struct GC_ms_entry* mark_debug_object(GC_word* base, struct GC_ms_entry* top, struct GC_ms_entry* limit,
                                             GC_word is_debug) {
  return mark_one_word(GC_USR_PTR_FROM_BASE(base), top, limit, is_debug);
}

static int new_kind(GC_word descriptor, int adds_size) {
  return (int)GC_new_kind(GC_new_free_list(), descriptor, adds_size, 1);
}

static void descriptor_forms(void) {
  GC_INIT();
  const GC_word descriptors[] = {16 | GC_DS_LENGTH, kSecondWord, GC_MAKE_PROC(GC_new_proc(mark_one_word), 1)};
  for (size_t i = 0; i < COUNT(descriptors); ++i) {
    present_kind = new_kind(descriptors[i], 0);
    CHECK(GC_get_kind_and_size(of_kind(), NULL) == present_kind);
    only_second_word_counts(of_kind);
  }
  present_kind = new_kind((GC_word)-32 | GC_DS_LENGTH, 1);  // The slot has 48 bytes, for the sake of the spare one.
  only_second_word_counts(of_kind);
  present_kind = new_kind(24 | GC_DS_PER_OBJECT, 0);
  only_second_word_counts(with_own_descriptor);
}

static void typed_and_gcj(void) {
  GC_INIT();
  const GC_word short_bitmap[] = {2}, long_bitmap[] = {2, 1 << 30};
  present_descriptor = GC_make_descriptor(short_bitmap, 3);
  only_second_word_counts(explicitly_typed);
  only_second_word_counts(in_typed_array);
  present_descriptor = GC_make_descriptor(long_bitmap, 100);
  only_second_word_counts(explicitly_typed);

  static GC_word type[2];
  type[1] = kSecondWord;
  present_type = type;
  GC_init_gcj_malloc(GC_GCJ_RESERVED_MARK_PROC_INDEX, __extension__(void*) mark_debug_object);
  CHECK(*(void**)of_gcj_type() == type && GC_get_kind_and_size(of_gcj_type(), NULL) == GC_gcj_kind);
  only_second_word_counts(of_gcj_type);
  only_second_word_counts(of_debug_gcj_type);
}

/// The chain passes back and forth between the marker and the mark procedure, also through large objects.
static void alternating_chain(void) {
  GC_INIT();
  enum { kLength = 20000 };
  const int kind = new_kind(GC_MAKE_PROC(GC_new_proc(mark_one_word), 1), 0);
  void** head = NULL;
  for (uintptr_t i = 0; i < kLength; ++i) {
    const size_t size = i % 1999 == 0 ? 70000 : 24;
    void** node = i % 3 == 0 ? GC_MALLOC(size) : GC_generic_malloc(size, kind);
    node[1] = head;
    node[2] = (void*)i;
    head = node;
  }
  provoke(2);
  collect_and_churn();
  for (uintptr_t i = kLength; i-- > 0; head = head[1]) CHECK(head[2] == (void*)i);
}

/// The procedure reads memory that the object's finalizer takes away, which is safe only if it never sees it again.
static struct GC_ms_entry* mark_unless_finalized(GC_word* object, struct GC_ms_entry* top, struct GC_ms_entry* limit,
                                                 GC_word visits) {
  (void)limit;
  if (object[1] != 0) atomic_fetch_add((atomic_size_t*)visits, 1);
  return top;
}
static void note_finalized(void* object, void* counter) {
  ((GC_word*)object)[1] = 1;
  count_finalized(object, counter);
}
APART static void drop_finalizable(int kind, atomic_size_t* counter) {
  for (size_t i = 0; i < kMany; ++i)
    GC_REGISTER_FINALIZER_NO_ORDER(GC_generic_malloc(24, kind), note_finalized, counter, NULL, NULL);
}

static void finalized_objects_are_not_visited(void) {
  GC_INIT();
  atomic_size_t *late_visits = new_counter(), *counter = new_counter();
  drop_finalizable(new_kind(GC_MAKE_PROC(GC_new_proc(mark_unless_finalized), (GC_word)late_visits), 0), counter);
  collect();
  provoke(3);
  CHECK(most(*counter) && *late_visits < kMany / 2);
}

static GC_hidden_pointer pushed[3], marked_by_hand, atomic_list;
static GC_push_other_roots_proc earlier_procedure;
static size_t root_calls;

static void push_our_roots(void) {
  ++root_calls;
  void** ranges[3];
  for (size_t i = 0; i < COUNT(ranges); ++i) {
    ranges[i] = GC_REVEAL_POINTER(pushed[i]);
    GC_set_mark_bit(ranges[i]);
    CHECK(GC_is_marked(ranges[i]));
  }
  GC_push_all(ranges[0], ranges[0] + kMany);
  GC_push_all_eager(ranges[1], ranges[1] + kMany);
  GC_push_conditional(ranges[2], ranges[2] + kMany, 1);
  GC_set_mark_bit(GC_REVEAL_POINTER(marked_by_hand));
  for (void* cell = GC_REVEAL_POINTER(atomic_list); cell != NULL; cell = GC_NEXT(cell)) GC_set_mark_bit(cell);
  earlier_procedure();
}

APART static size_t hide_atomic_list(void) {
  void* list = NULL;
  size_t length = 0;
  GC_generic_malloc_many(32, GC_I_PTRFREE, &list);
  for (void** cell = list; cell != NULL; cell = GC_NEXT(cell)) cell[1] = (void*)++length;
  atomic_list = GC_HIDE_POINTER(list);
  return length;
}

static void pushed_roots(void) {
  GC_INIT();
  GC_disable();
  atomic_size_t *in_pushed = new_counter(), *in_marked = new_counter();
  for (size_t i = 0; i < COUNT(pushed); ++i) pushed[i] = hidden_holder(GC_malloc_atomic, in_pushed);
  marked_by_hand = hidden_holder(GC_malloc_atomic, in_marked);
  earlier_procedure = GC_get_push_other_roots();
  GC_set_push_other_roots(push_our_roots);
  const size_t length = hide_atomic_list();
  hooked_thread = pthread_self();
  starts = root_calls = 0;
  GC_set_start_callback(on_start);
  GC_enable();
  provoke(6);
  collect_and_churn();
  CHECK(*in_pushed == 0 && most(*in_marked) && root_calls == starts && root_calls >= 7);
  size_t found = 0;
  for (void** cell = GC_REVEAL_POINTER(atomic_list); cell != NULL; cell = GC_NEXT(cell))
    CHECK(cell[1] == (void*)++found);
  CHECK(found == length);
  GC_set_start_callback(NULL);
  GC_set_push_other_roots(earlier_procedure);
  collect();
  CHECK(*in_pushed > kMany);
}

static void count_of_kind(void* object, size_t size, void* count) {
  CHECK(GC_base(object) == object && GC_size(object) == size);
  *(size_t*)count += GC_get_kind_and_size(object, NULL) == present_kind;
}

APART static void keep_every_other(void** kept) {
  for (size_t i = 0; i < kMany; ++i) {
    kept[i] = of_kind();
    GC_reachable_here(of_kind());
  }
}

static void mark_bits(void) {
  GC_INIT();
  present_kind = new_kind(GC_DS_LENGTH, 1);
  void* kept[kMany];
  keep_every_other(kept);
  collect();
  size_t count = 0;
  GC_alloc_lock();
  GC_enumerate_reachable_objects_inner(count_of_kind, &count);
  CHECK(count >= kMany && count < kMany + kMany / 10 && GC_is_marked(kept[0]));
  GC_clear_mark_bit(kept[0]);
  CHECK(!GC_is_marked(kept[0]) && GC_is_marked(kept[1]));
  GC_set_mark_bit(kept[0]);
  CHECK(GC_is_marked(kept[0]));
  GC_alloc_unlock();
  CHECK((char*)kept[0] >= (char*)GC_least_plausible_heap_addr &&
        (char*)kept[0] < (char*)GC_greatest_plausible_heap_addr);
}

static size_t disclaimed, refused_disclaims;
static int disclaim_at_second_try(void* object) {
  GC_word* words = object;
  if (words[1] == 0) return 0;  // The slot was never handed out.
  CHECK(!GC_is_marked(object) && is_filled((void*)words[2], 0x11, 24));
  if (--words[1] != 0) return ++refused_disclaims != 0;
  ++disclaimed;
  return 0;
}
static void finalize_parent(void* object, void* counter) {
  CHECK(is_filled(*(void**)object, 0x11, 24));
  count_finalized(object, counter);
}
APART static void drop_disclaimable(int kind, const struct GC_finalizer_closure* closure) {
  for (size_t i = 0; i < kMany; ++i) {
    GC_word* object = GC_generic_malloc(24, kind);
    object[2] = (GC_word)filled(24);
    object[1] = 2;
    *(void**)GC_finalized_malloc(8, closure) = filled(24);
  }
}

static void disclaiming(void) {
  GC_init_finalized_malloc();
  static struct GC_finalizer_closure closure = {finalize_parent, NULL};
  closure.cd = new_counter();
  const int kind = new_kind(GC_DS_LENGTH, 1);
  GC_register_disclaim_proc(kind, disclaim_at_second_try, 1);
  drop_disclaimable(kind, &closure);
  provoke(2);
  for (int round = 0; round < 4; ++round) collect_and_churn();
  CHECK(most(disclaimed) && most(refused_disclaims) && most(*(atomic_size_t*)closure.cd));
}

static GC_ToggleRefStatus toggle_state;
static size_t toggle_calls, awaited;
static GC_ToggleRefStatus tell_toggle_state(void* object) {
  CHECK(is_filled(object, 0x11, 40));
  ++toggle_calls;
  return toggle_state;
}
static void count_awaited(void* object) { awaited += is_filled(object, 0x11, 40); }
APART static void drop_toggled(atomic_size_t* counter) {
  for (size_t i = 0; i < kMany; ++i) CHECK(GC_toggleref_add(watched(counter), 1) == GC_SUCCESS);
}

static void toggle_references(void) {
  atomic_size_t* counter = new_counter();
  toggle_state = GC_TOGGLE_REF_STRONG;
  GC_set_toggleref_func(tell_toggle_state);
  drop_toggled(counter);
  provoke(2);
  collect();
  CHECK(*counter == 0 && toggle_calls >= 3 * kMany);
  toggle_state = GC_TOGGLE_REF_WEAK;
  GC_set_await_finalize_proc(count_awaited);
  collect();
  GC_set_await_finalize_proc(NULL);
  CHECK(most(*counter) && awaited >= *counter);
  collect_and_churn();
  toggle_calls = 0;
  collect();
  CHECK(toggle_calls <= kMany / 10);
  toggle_state = GC_TOGGLE_REF_DROP;
  collect();
  toggle_calls = 0;
  collect();
  CHECK(toggle_calls == 0);
}

/// The first word of an object is its number here, and the entry is set once the object is freed or disclaimed.
static unsigned char is_gone[kMiB];
static size_t disclaims;

static int disclaim_once(void* object) {
  const GC_word number = *(GC_word*)object;
  CHECK(number == 0 || is_gone[number]++ == 0);
  disclaims += number != 0;
  return 0;
}
static struct GC_ms_entry* mark_unless_gone(GC_word* object, struct GC_ms_entry* top, struct GC_ms_entry* limit,
                                            GC_word unused) {
  (void)limit, (void)unused;
  CHECK(!is_gone[*object]);
  return top;
}

/// The caller checks that cycles ran.
static void freeing_during_cycles(void) {
  GC_INIT();
  struct Node* ballast = NULL;
  for (int i = 0; i < 25000; ++i) ballast = new_node(ballast);
  const int kinds[] = {new_kind(GC_DS_LENGTH, 1), new_kind(GC_MAKE_PROC(GC_new_proc(mark_unless_gone), 0), 0)};
  GC_register_disclaim_proc(kinds[0], disclaim_once, 0);
  static GC_word* held[1000];
  size_t still_found = 0;
  for (GC_word number = 1; number < 100000; ++number) {
    GC_word** place = &held[number % COUNT(held)];
    if (*place != NULL && number % 3 != 0) {
      is_gone[**place] = 1;
      GC_free(*place);
      still_found += GC_base(*place) != NULL;
    }
    *place = NULL;
    *(*place = GC_generic_malloc(200, kinds[number % 2])) = number;
  }
  collect();
  // A marker that claims an object at the moment of its free leaves it to the next collection.
  CHECK(disclaims > 15000 && still_found < 50);
  GC_reachable_here(ballast);
}

static GC_hidden_pointer rescued[2][kMany];

static void rescue_at_mark_end(GC_EventType event) {
  for (size_t i = 0; event == GC_EVENT_MARK_END && i < kMany; ++i) {
    GC_set_mark_bit(GC_REVEAL_POINTER(rescued[0][i]));
    void* object = GC_REVEAL_POINTER(rescued[1][i]);
    GC_push_all_eager(&object, &object + 1);
  }
}

APART static void hide_watched(GC_hidden_pointer* links, atomic_size_t* counter) {
  for (size_t i = 0; i < kMany; ++i) {
    void* object = watched(counter);
    links[i] = GC_HIDE_POINTER(object);
    GC_general_register_disappearing_link((void**)&links[i], object);
  }
}

static void marking_at_mark_end(void) {
  atomic_size_t* counters[] = {new_counter(), new_counter()};
  GC_disable();
  for (size_t i = 0; i < COUNT(rescued); ++i) hide_watched(rescued[i], counters[i]);
  GC_set_on_collection_event(rescue_at_mark_end);
  GC_enable();
  provoke(2);
  collect_and_churn();
  CHECK(*counters[0] == 0 && *counters[1] == 0);
  for (size_t i = 0; i < kMany; ++i) CHECK(rescued[0][i] != 0 && is_filled(GC_REVEAL_POINTER(rescued[0][i]), 0x11, 40));
  GC_set_on_collection_event(NULL);
  collect();
  CHECK(most(*counters[0]) && most(*counters[1]));
}

/// The objects wait for their finalizers for various times, so that a cycle may start meanwhile and mark them.
static void finalizing_during_cycles(void) {
  GC_INIT();
  struct Node* ballast = NULL;
  for (int i = 0; i < 25000; ++i) ballast = new_node(ballast);
  provoke(12);
  GC_set_finalize_on_demand(1);
  atomic_size_t *late_visits = new_counter(), *counter = new_counter();
  const int kind = new_kind(GC_MAKE_PROC(GC_new_proc(mark_unless_finalized), (GC_word)late_visits), 0);
  for (size_t round = 0; round < 24; ++round) {
    drop_finalizable(kind, counter);
    collect();
    churn(kMiB + round * 64 * kKiB);
    GC_invoke_finalizers();
    *late_visits = 0;
    provoke(1);
    CHECK(*late_visits < kMany / 2);
  }
  CHECK(*counter > 20 * kMany);
  GC_reachable_here(ballast);
}
