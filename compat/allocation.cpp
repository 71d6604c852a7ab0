// GC_malloc and its relatives.

#include <pthread.h>

#include <bit>
#include <cerrno>

#include "compat/free_lists.hpp"
#include "compat/layer.hpp"
#include "platform/message.hpp"

namespace gleaner::libgc {
namespace {

/// GC_malloc_many hands out about this much.
constexpr Bytes kBatchBytes = 4_KiB;
constexpr int kAttempts = 3;

/// Made when it is first needed, as a pointer-free object.
constinit thread_local FreeLists* free_lists = nullptr;
constinit thread_local bool is_exiting = false;

void on_thread_exit(void* /*lists*/) {
  is_exiting = true;
  std::exchange(free_lists, nullptr)->close();
}

[[gnu::noinline]] bool make_free_lists() {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  static constinit pthread_key_t exit_key = 0;
  static constinit bool has_key = false;
  pthread_once(&once, [] { has_key = pthread_key_create(&exit_key, on_thread_exit) == 0; });
  if (is_exiting || !has_key) return false;
  void* lists = abi::gleaner_libgc_allocate_without_collecting(sizeof(FreeLists));
  if (lists != nullptr && pthread_setspecific(exit_key, lists) == 0) free_lists = static_cast<FreeLists*>(lists);
  return free_lists != nullptr;
}

bool has_free_lists() { return free_lists != nullptr || make_free_lists(); }

[[gnu::noinline]] void* allocate_slowly(Kind kind, Bytes bytes, Bytes alignment, std::size_t cursor) {
  ensure_started();
  // The collections before a failure may have found objects that wait only for their finalizers.
  for (int attempt = 0; attempt == 0 || (attempt < kAttempts && runtime_link.finalizations_ready != 0); ++attempt) {
    attend();
    if (void* object = gleaner_libgc_allocate(kind, saturating_sub(bytes, unneeded_spare), alignment, cursor))
      return object;
  }
  warn("GC Warning: out of memory for an object of %lu bytes\n", bytes);
  errno = ENOMEM;
  return GC_oom_fn(bytes);
}

/// The path of gc_new_array, after a look at what the thread has freed.
template <Kind Wanted>
[[gnu::always_inline]] inline void* allocate_inline(Bytes bytes) {
  const Bytes last_byte = bytes - unneeded_spare;
  if (last_byte >= detail::largest_slot) [[unlikely]] {
    return allocate_slowly(Wanted, bytes, detail::smallest_slot, 0);
  }
  const unsigned size_class = detail::class_above[last_byte / detail::smallest_slot];
  if (free_lists != nullptr) [[unlikely]] {
    if (void* object = free_lists->pop(Wanted, size_class)) return object;
  }
  const std::size_t cursor =
      __atomic_load_n(&runtime_link.types[static_cast<unsigned>(Wanted)].first_class, __ATOMIC_RELAXED) + size_class;
  if (void* slot = nullptr; detail::take_slot(cursor, detail::slot_sizes[size_class], slot)) [[likely]] {
    return slot;
  }
  return allocate_slowly(Wanted, bytes, detail::smallest_slot, cursor);
}

void* allocate_many(Bytes bytes) {
  void* first = allocate_inline<Kind::scanned>(bytes);
  void* last = first;
  // Only the first may fail with a call to the out-of-memory function, so the rest come from the thread's run.
  const Bytes last_byte = saturating_sub(bytes, unneeded_spare);
  if (first == nullptr || last_byte >= kBatchBytes) return first;
  const unsigned size_class = detail::class_above[last_byte / detail::smallest_slot];
  const Bytes slot_size = detail::slot_sizes[size_class];
  const std::size_t cursor = runtime_link.types[static_cast<unsigned>(Kind::scanned)].first_class + size_class;
  for (Bytes taken = slot_size; taken < kBatchBytes; taken += slot_size) {
    void* next = nullptr;
    if (!detail::take_slot(cursor, slot_size, next)) {
      // Short runs are joined, and a long one is not broken into.
      next = taken < kBatchBytes / 4 ? gleaner_libgc_allocate(Kind::scanned, last_byte, 1, cursor) : nullptr;
      if (next == nullptr) break;
    }
    *static_cast<void**>(last) = next;
    last = next;
  }
  return first;
}

/// Boehm numbers its built-in kinds as we do.
Kind kind_numbered(int number) {
  if (number < 0 || number >= static_cast<int>(Kind::foreign)) fail("custom kinds of object are not supported");
  return static_cast<Kind>(number);
}

void* allocate_counted(Kind kind, Bytes bytes, Bytes alignment) {
  void* object = allocate_slowly(kind, bytes, alignment, 0);
  if (kind >= Kind::uncollectable) count_by_hand(0, 0, abi::gleaner_libgc_find(object).size);
  return object;
}

[[gnu::noinline]] void* allocate_uncollectables(Bytes bytes) {
  void* first = allocate_counted(Kind::uncollectable, bytes, detail::smallest_slot);
  if (first != nullptr && bytes < kBatchBytes / 4 && has_free_lists())
    free_lists->stock_uncollectables(saturating_sub(bytes, unneeded_spare));
  return first;
}

/// libgccpp sends every `new` here.
[[gnu::always_inline]] inline void* allocate_uncollectable(Bytes bytes) {
  if (const Bytes last_byte = bytes - unneeded_spare; last_byte < detail::largest_slot && free_lists != nullptr) {
    if (void* object = free_lists->pop_uncollectable(detail::class_above[last_byte / detail::smallest_slot]))
      return object;
  }
  return allocate_uncollectables(bytes);
}

void* reallocate(void* old, Bytes bytes) {
  const Object object = abi::gleaner_libgc_find(old);
  if (!object || object.start != Address::of(old)) {
    platform::warn("invalid GC_realloc(%p): no object from libgc.so.1 starts there; it fails", old);
    return nullptr;
  }
  const Bytes last_byte = saturating_sub(bytes, unneeded_spare);
  Bytes size = object.size;
  const bool fits = last_byte < size && (bytes >= size / 2 || size <= 4 * detail::smallest_slot);
  if (fits || (object.kind <= Kind::scanned && abi::gleaner_libgc_resize(old, last_byte))) {
    // What a later growth uncovers must be zero. Only a large object changes its size here, and then it is exact.
    if (!fits) size = abi::gleaner_libgc_find(old).size;
    if (object.kind != Kind::pointer_free) std::memset((object.start + bytes).as(), 0, size - bytes);
    return old;
  }
  void* moved = allocate(object.kind, bytes);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, old, std::min(bytes, size));
  release(old);
  return moved;
}

char* duplicate(const char* text, Bytes length) {
  auto* copy = static_cast<char*>(allocate_inline<Kind::pointer_free>(length + 1));
  if (copy == nullptr) return nullptr;
  copy[length] = '\0';
  return static_cast<char*>(std::memcpy(copy, text, length));
}

}  // namespace

constinit Bytes unneeded_spare = 0;

void* allocate(Kind kind, Bytes bytes, Bytes alignment) {
  if (alignment <= detail::smallest_slot) {
    if (kind == Kind::scanned) return allocate_inline<Kind::scanned>(bytes);
    if (kind == Kind::pointer_free) return allocate_inline<Kind::pointer_free>(bytes);
    if (kind == Kind::uncollectable) return allocate_uncollectable(bytes);
  }
  return allocate_counted(kind, bytes, alignment);
}

void release(void* pointer) {
  if (pointer == nullptr) return;
  const Object object = abi::gleaner_libgc_release(pointer);
  if (!object) return;
  if (object.size <= detail::largest_slot && object.kind <= Kind::uncollectable && has_free_lists()) [[likely]] {
    const FreeLists::Pushed pushed = free_lists->push(object);
    if (pushed == FreeLists::Pushed::already) platform::warn("double free in GC_free(%p); ignored", pointer);
    if (pushed != FreeLists::Pushed::no_room) return;
  }
  detail::gleaner_free(pointer);
  count_by_hand(object.size, 0, object.kind >= Kind::uncollectable ? -Bytes{object.size} : 0);
}

void flush_counts() {
  if (free_lists != nullptr) free_lists->flush_counts();
}

GLEANER_EXPORT void* GC_malloc(Bytes bytes) { return allocate_inline<Kind::scanned>(bytes); }
GLEANER_EXPORT void* GC_malloc_atomic(Bytes bytes) { return allocate_inline<Kind::pointer_free>(bytes); }
GLEANER_EXPORT void* GC_malloc_uncollectable(Bytes bytes) { return allocate_uncollectable(bytes); }
GLEANER_EXPORT void* GC_malloc_atomic_uncollectable(Bytes bytes) {
  return allocate(Kind::uncollectable_pointer_free, bytes);
}

// These promise the collector something that it has no use for.
GLEANER_EXPORT [[gnu::alias("GC_malloc")]] void* GC_malloc_ignore_off_page(Bytes);
GLEANER_EXPORT [[gnu::alias("GC_malloc")]] void* GC_malloc_stubborn(Bytes);
GLEANER_EXPORT [[gnu::alias("GC_malloc_atomic")]] void* GC_malloc_atomic_ignore_off_page(Bytes);

GLEANER_EXPORT void* GC_generic_malloc(Bytes bytes, int kind) { return allocate(kind_numbered(kind), bytes); }
GLEANER_EXPORT [[gnu::alias("GC_generic_malloc")]] void* GC_generic_malloc_ignore_off_page(Bytes, int);
GLEANER_EXPORT [[gnu::alias("GC_generic_malloc")]] void* GC_generic_malloc_uncollectable(Bytes, int);
GLEANER_EXPORT [[gnu::alias("GC_generic_malloc")]] void* GC_generic_or_special_malloc(Bytes, int);
GLEANER_EXPORT [[gnu::alias("GC_generic_malloc")]] void* GC_malloc_kind(Bytes, int);
GLEANER_EXPORT [[gnu::alias("GC_generic_malloc")]] void* GC_malloc_kind_global(Bytes, int);

GLEANER_EXPORT void* GC_malloc_many(Bytes bytes) { return allocate_many(bytes); }
/// The caller has counted the spare byte. Pointer-free objects come singly, since nothing would keep the rest of a
/// list.
GLEANER_EXPORT void GC_generic_malloc_many(Bytes bytes, int kind, void** list) {
  ensure_started();
  bytes = saturating_sub(bytes + unneeded_spare, 1);
  *list = kind_numbered(kind) == Kind::scanned ? allocate_many(bytes) : GC_generic_malloc(bytes, kind);
}

// Typed objects are scanned whole, so a descriptor says only whether there is any pointer.
GLEANER_EXPORT Word GC_make_descriptor(const Word* bitmap, std::size_t bits) {
  for (std::size_t bit = 0; bit < bits; ++bit) {
    if ((bitmap[bit / 64] >> bit % 64 & 1) != 0) return bits * sizeof(Word);
  }
  return 0;
}
GLEANER_EXPORT void* GC_malloc_explicitly_typed(Bytes bytes, Word descriptor) {
  if (descriptor != 0) return GC_malloc(bytes);
  void* object = GC_malloc_atomic(bytes);
  return object != nullptr ? std::memset(object, 0, bytes) : nullptr;
}
GLEANER_EXPORT
[[gnu::alias("GC_malloc_explicitly_typed")]] void* GC_malloc_explicitly_typed_ignore_off_page(Bytes, Word);
GLEANER_EXPORT void* GC_calloc_explicitly_typed(std::size_t count, Bytes size, Word descriptor) {
  Bytes bytes = 0;
  return GC_malloc_explicitly_typed(__builtin_mul_overflow(count, size, &bytes) ? ~Bytes{0} : bytes, descriptor);
}

GLEANER_EXPORT void* GC_memalign(Bytes alignment, Bytes bytes) {
  return alignment <= Bytes{1} << 46 ? allocate(Kind::scanned, bytes, std::bit_ceil(alignment)) : GC_oom_fn(bytes);
}
GLEANER_EXPORT int GC_posix_memalign(void** result, Bytes alignment, Bytes bytes) {
  if (!std::has_single_bit(alignment) || alignment < sizeof(void*)) return EINVAL;
  void* object = GC_memalign(alignment, bytes);
  if (object == nullptr) return ENOMEM;
  *result = object;
  return 0;
}

GLEANER_EXPORT char* GC_strdup(const char* text) {
  return text != nullptr ? duplicate(text, std::strlen(text)) : nullptr;
}
GLEANER_EXPORT char* GC_strndup(const char* text, Bytes most) { return duplicate(text, strnlen(text, most)); }

GLEANER_EXPORT void GC_free(void* object) { release(object); }
GLEANER_EXPORT void* GC_realloc(void* old, Bytes bytes) {
  if (old == nullptr) return GC_malloc(bytes);
  if (bytes != 0) return reallocate(old, bytes);
  release(old);
  return nullptr;
}

GLEANER_EXPORT void* GC_base(void* pointer) {
  const Object object = abi::gleaner_libgc_find(pointer);
  return object ? object.start.as() : nullptr;
}
GLEANER_EXPORT int GC_is_heap_ptr(const void* pointer) { return abi::gleaner_libgc_find(pointer) ? 1 : 0; }
GLEANER_EXPORT Bytes GC_size(const void* object) { return abi::gleaner_libgc_find(object).size; }
GLEANER_EXPORT int GC_get_kind_and_size(const void* pointer, Bytes* size) {
  const Object object = abi::gleaner_libgc_find(pointer);
  if (size != nullptr) *size = object.size;
  return static_cast<int>(object.kind);
}

// The kernel sees every store, so there is nothing to declare.
GLEANER_EXPORT void GC_end_stubborn_change(const void* /*object*/) {}
GLEANER_EXPORT [[gnu::alias("GC_end_stubborn_change")]] void GC_change_stubborn(const void*);
GLEANER_EXPORT [[gnu::alias("GC_end_stubborn_change")]] void GC_debug_change_stubborn(const void*);
GLEANER_EXPORT [[gnu::alias("GC_end_stubborn_change")]] void GC_debug_end_stubborn_change(const void*);
GLEANER_EXPORT void GC_ptr_store_and_dirty(void* where, const void* pointer) {
  *static_cast<const void**>(where) = pointer;
}
GLEANER_EXPORT void GC_noop1(Word /*kept_until_here*/) {}

}  // namespace gleaner::libgc
