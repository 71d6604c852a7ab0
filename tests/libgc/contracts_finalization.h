// Part of contracts.c: finalizers and disappearing links.

struct Node {
  struct Node* next;
  void* payload;
  int finalized;
};

static struct Node* new_node(struct Node* next) {
  struct Node* node = GC_NEW(struct Node);
  *node = (struct Node){next, filled(24), 0};
  return node;
}

static void finalize_node(void* object, void* counter) {
  struct Node* node = object;
  churn(kKiB);
  CHECK(!node->finalized && is_filled(node->payload, 0x11, 24));
  node->finalized = 1;
  count_finalized(object, counter);
}

static void finalize_before_next(void* object, void* counter) {
  const struct Node* next = ((struct Node*)object)->next;
  CHECK(next == NULL || !next->finalized);
  finalize_node(object, counter);
}

static void check_data(void* object, void* data) {
  CHECK(is_filled(data, 0x11, 24));
  count_finalized(object, NULL);
}

APART static void register_with_data(void** objects) {
  for (size_t i = 0; i < kMany; ++i) GC_REGISTER_FINALIZER(objects[i], check_data, filled(24), NULL, NULL);
}

static void registering_finalizers(void) {
  atomic_size_t* replaced = new_counter();
  void** objects = GC_MALLOC(kMany * sizeof(void*));
  fill_with_watched(objects, replaced);
  collect();
  register_with_data(objects);  // Young data for old objects.
  provoke(2);
  collect_and_churn();

  GC_finalization_proc old = count_finalized;
  void* old_data = &old;
  GC_REGISTER_FINALIZER(&old, count_finalized, replaced, &old, &old_data);
  CHECK(old == NULL && old_data == NULL);
  for (size_t i = 0; i < kMany; ++i) {
    GC_REGISTER_FINALIZER(watched(replaced), NULL, NULL, &old, &old_data);
    CHECK(old == count_finalized && old_data == replaced);
    GC_free(watched(replaced));
  }
  finalized = 0;
  memset(objects, 0, kMany * sizeof(void*));
  collect();
  CHECK(most(finalized) && *replaced == 0);
}

static pthread_t allocating_thread;
static void check_thread(void* object, void* counter) {
  CHECK(pthread_equal(pthread_self(), allocating_thread));
  finalize_node(object, counter);
}

static void finalizers_run_in_allocation(void) {
  atomic_size_t* counter = new_counter();
  allocating_thread = pthread_self();
  for (size_t i = 0; i < kMany; ++i) GC_REGISTER_FINALIZER(new_node(NULL), check_thread, counter, NULL, NULL);
  for (int rounds = 0; !most(*counter); ++rounds) {
    CHECK(rounds < 100);
    provoke(1);
  }
}

APART static void make_chains(atomic_size_t** counters, size_t length) {
  GC_disable();
  for (size_t i = 0; i < kMany; ++i) {
    struct Node* node = NULL;
    for (size_t place = length; place-- > 0;) {
      node = new_node(node);
      GC_REGISTER_FINALIZER(node, finalize_before_next, counters[place], NULL, NULL);
    }
  }
  GC_enable();
}

static void topological_order(void) {
  atomic_size_t* counters[] = {new_counter(), new_counter(), new_counter()};
  GC_set_disable_automatic_collection(1);
  make_chains(counters, COUNT(counters));
  for (size_t place = 0; place < COUNT(counters); ++place) {
    CHECK(*counters[place] == 0);
    collect();
    CHECK(most(*counters[place]));
  }
  GC_set_disable_automatic_collection(0);
}

typedef void Registrar(void*, GC_finalization_proc, void*, GC_finalization_proc*, void**);

APART static atomic_size_t* make_cycles(Registrar* registrar, int of_two, GC_hidden_pointer* hidden) {
  atomic_size_t* counter = new_counter();
  for (size_t i = 0; i < kMany; ++i) {
    struct Node* node = new_node(NULL);
    node->next = of_two ? new_node(node) : node;
    registrar(node, finalize_node, counter, NULL, NULL);
    if (hidden != NULL) hidden[i] = GC_HIDE_POINTER(node);
  }
  return counter;
}

APART static void break_cycles(const GC_hidden_pointer* hidden) {
  for (size_t i = 0; i < kMany; ++i) {
    struct Node* node = GC_REVEAL_POINTER(hidden[i]);
    CHECK(GC_register_disappearing_link((void**)&node->next) == GC_SUCCESS);
  }
}

static void cycles(void) {
  static GC_hidden_pointer selves[kMany], pairs[kMany];
  const GC_warn_proc usual = GC_get_warn_proc();
  GC_set_warn_proc(count_warning);
  atomic_size_t* to_self = make_cycles(GC_register_finalizer, 0, selves);
  atomic_size_t* ignoring_self = make_cycles(GC_register_finalizer_ignore_self, 0, NULL);
  atomic_size_t* through_another = make_cycles(GC_register_finalizer_ignore_self, 1, pairs);
  atomic_size_t* unordered = make_cycles(GC_register_finalizer_no_order, 1, NULL);
  collect_and_churn();
  collect();
  CHECK(*to_self == 0 && most(*ignoring_self) && *through_another == 0 && most(*unordered) && warnings > 0);
  break_cycles(selves);
  break_cycles(pairs);
  collect();
  CHECK(most(*to_self) && most(*through_another));
  GC_set_warn_proc(usual);
}

APART static void make_pairs(Registrar* registrar, atomic_size_t* first, atomic_size_t* second) {
  for (size_t i = 0; i < kMany; ++i) {
    struct Node* node = new_node(new_node(NULL));
    GC_register_finalizer_no_order(node, finalize_node, first, NULL, NULL);
    registrar(node->next, finalize_node, second, NULL, NULL);
  }
}

static void unreachable_order(void) {
  atomic_size_t *first = new_counter(), *together = new_counter(), *last = new_counter();
  GC_set_disable_automatic_collection(1);
  make_pairs(GC_register_finalizer_no_order, new_counter(), together);
  make_pairs(GC_register_finalizer_unreachable, first, last);
  collect();
  CHECK(most(*together) && most(*first) && *last == 0);
  collect();
  CHECK(most(*last));
  GC_set_disable_automatic_collection(0);
}

static size_t notifications;
static void notify(void) { ++notifications; }

static void finalizing_on_demand(void) {
  atomic_size_t* counter = new_counter();
  GC_set_finalize_on_demand(1);
  GC_set_finalizer_notifier(notify);
  const GC_word before = GC_get_gc_no();
  make_cycles(GC_register_finalizer_no_order, 1, NULL);
  drop_watched(counter);
  collect_and_churn();
  provoke(2);
  collect_and_churn();
  CHECK(*counter == 0 && GC_should_invoke_finalizers());
  CHECK(notifications >= 2 && notifications <= GC_get_gc_no() - before);
  CHECK(GC_invoke_finalizers() > kMany && most(*counter) && !GC_should_invoke_finalizers());
  GC_set_finalize_on_demand(0);
}

static void finalizing_all(void) {
  void* objects[kMany];
  fill_with_watched(objects, NULL);
  GC_finalize_all();
  CHECK(finalized == kMany && is_filled(objects[0], 0x11, 40));
}

static size_t count_null(void* const* links) {
  size_t count = 0;
  for (size_t i = 0; i < kMany; ++i) count += links[i] == NULL;
  return count;
}

static void revive(void* object, void* place) { *(void**)place = object; }

APART static void link_revivable(void** brief, void** lasting, void** revived) {
  for (size_t i = 0; i < kMany; ++i) {
    brief[i] = lasting[i] = filled(24);
    CHECK(GC_general_register_disappearing_link(&brief[i], brief[i]) == GC_SUCCESS);
    CHECK(GC_register_long_link(&lasting[i], lasting[i]) == GC_SUCCESS);
    GC_REGISTER_FINALIZER(lasting[i], revive, &revived[i], NULL, NULL);
  }
}

static void short_and_long_links(void) {
  static void* revived[kMany];
  void **brief = GC_malloc_atomic(sizeof revived), **lasting = GC_malloc_atomic(sizeof revived);
  link_revivable(brief, lasting, revived);
  provoke(2);
  collect_and_churn();
  CHECK(most(count_null(brief)) && count_null(lasting) == 0);
  for (size_t i = 0; i < kMany; ++i) CHECK(is_filled(lasting[i], 0x11, 24) && (brief[i] || revived[i] == lasting[i]));
  memset(revived, 0, sizeof revived);
  collect();
  CHECK(most(count_null(lasting)));
}

APART static void link_to_new(void** links, void** holders) {
  for (size_t i = 0; i < kMany; ++i) {
    links[i] = filled(24);
    if (holders != NULL) holders[i] = links[i];
    GC_general_register_disappearing_link(&links[i], links[i]);
  }
}

static void links_in_malloc_memory(void) {
  void **links = malloc(kMany * sizeof(void*)), **holders = GC_MALLOC(kMany * sizeof(void*));
  link_to_new(links, holders);
  provoke(2);
  collect_and_churn();
  CHECK(memcmp(links, holders, kMany * sizeof(void*)) == 0 && is_filled(links[0], 0x11, 24));
  memset(holders, 0, kMany * sizeof(void*));
  collect();
  CHECK(most(count_null(links)));
  for (size_t i = 0; i < kMany; ++i) CHECK(GC_unregister_disappearing_link(&links[i]) == (links[i] != NULL));
  free(links);
}

APART static void link_from_doomed_holders(void** targets, size_t size, int by_hand) {
  for (size_t i = 0; i < kMany; ++i) {
    void** holder = GC_malloc_atomic(size);
    GC_general_register_disappearing_link(&holder[2], targets[i] = filled(24));
    if (by_hand) GC_free(holder);
  }
}

/// The target dies after the holder's memory has gone to other objects, which must not be written to.
static void links_in_dead_and_freed_objects(void) {
  for (int round = 0; round < 3; ++round) {
    const size_t size = round < 2 ? 72 : 20000;
    void **targets = GC_MALLOC(kMany * sizeof(void*)), **heirs = GC_MALLOC(4 * kMany * sizeof(void*));
    link_from_doomed_holders(targets, size, round > 0);
    if (round == 0) collect();
    for (size_t i = 0; i < 4 * kMany; ++i) heirs[i] = memset(GC_malloc_atomic(size), 0x33, 72);
    memset(targets, 0, kMany * sizeof(void*));
    collect();
    for (size_t i = 0; i < 4 * kMany; ++i) CHECK(is_filled(heirs[i], 0x33, 72));
  }
}

static void link_results(void) {
  void **from = GC_malloc_atomic(kMany * sizeof(void*)), **to = GC_malloc_atomic(kMany * sizeof(void*));
  void** holders = GC_MALLOC(kMany * sizeof(void*));
  link_to_new(from, holders);
  collect();
  CHECK(GC_general_register_disappearing_link(from, from[0]) == GC_DUPLICATE);
  CHECK(GC_move_disappearing_link(from, from) == GC_SUCCESS &&
        GC_move_disappearing_link(from, from + 1) == GC_DUPLICATE);
  CHECK(GC_move_disappearing_link(to, from) == GC_NOT_FOUND && GC_move_long_link(from, to) == GC_NOT_FOUND);
  CHECK(GC_unregister_disappearing_link(to) == 0 && GC_unregister_long_link(from) == 0);
  for (size_t i = 0; i < kMany; ++i) {
    to[i] = from[i];
    holders[i] = NULL;
    CHECK(GC_move_disappearing_link(&from[i], &to[i]) == GC_SUCCESS);
  }
  collect();
  CHECK(most(count_null(to)) && count_null(from) == 0);
}

/// A program with one thread may rely on this, and read its links without the lock.
static void links_clear_only_inside_calls(void) {
  struct Node* ballast = NULL;
  for (int i = 0; i < 20000; ++i) ballast = new_node(ballast);
  void** links = GC_malloc_atomic(kMany * sizeof(void*));
  for (int round = 0; round < 24; ++round) {
    churn(96 * kKiB);
    link_to_new(links, NULL);
    const GC_word before = GC_get_gc_no();
    const size_t cleared = count_null(links);
    void* volatile block = malloc(round == 0 ? 40 * kMiB : kMiB);
    usleep(1000);
    free(block);
    CHECK(GC_get_gc_no() == before && count_null(links) == cleared);
  }
  collect();
  CHECK(most(count_null(links)));
  GC_reachable_here(ballast);
}

/// Beside a heap that is big enough to be marked concurrently, objects keep passing between being held only weakly and
/// being held from marked objects. The caller checks that cycles ran.
static void links_across_cycles(void) {
  enum { kSlots = 4096 };
  struct Node* ballast = NULL;
  for (int i = 0; i < 25000; ++i) ballast = new_node(ballast);
  struct Node **weak = GC_malloc_atomic(kSlots * sizeof *weak), **strong = GC_MALLOC(kSlots * sizeof *strong);
  memset(weak, 0, kSlots * sizeof *weak);
  size_t made = 0;
  uint32_t random = 1;
  for (int step = 0; step < 120000; ++step) {
    random = random * 1664525 + 1013904223;
    const unsigned slot = random >> 20;
    if (weak[slot] == NULL) {
      CHECK(strong[slot] == NULL);
      struct Node* node = new_node(NULL);
      GC_REGISTER_FINALIZER(node, finalize_node, NULL, NULL, NULL);
      GC_general_register_disappearing_link((void**)&weak[slot], weak[slot] = node);
      ++made;
    }
    CHECK(!weak[slot]->finalized && is_filled(weak[slot]->payload, 0x11, 24));
    strong[slot] = (random & 0x300) == 0 ? weak[slot] : NULL;
    GC_reachable_here(memset(GC_MALLOC(200), 0x5a, 200));
  }
  memset(strong, 0, kSlots * sizeof *strong);
  collect();
  CHECK(made > 2 * kSlots && finalized <= made && finalized + 20 > made);
  GC_reachable_here(ballast);
}
