// GC_malloc and its relatives.

#include <pthread.h>
#include <sys/mman.h>

#include <bit>
#include <cerrno>

#include "compat/free_lists.hpp"
#include "compat/layer.hpp"
#include "platform/message.hpp"

namespace gleaner::libgc {
namespace {

/// Uncollectable objects below this size are fetched several at a time.
constexpr Bytes kLargestStocked = 1_KiB;
/// Boehm has size classes up to this size.
constexpr int kLargestInSizeMap = 2048;
constexpr int kAttempts = 3;

/// A thread makes its lists when it first needs them, as a pointer-free object.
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

bool has_free_lists() { return !settings.has_no_free_lists && (free_lists != nullptr || make_free_lists()); }

/// Lets code run from all the blocks up to this object's. The inline path takes further objects only from that block.
void make_executable(Object object) {
  // The heap keeps scanned objects far from the others. The allocation lock guards these.
  static constinit std::array<Range, 2> executable{};
  const AllocationLocked locked;
  Range& done = executable[layout_of(object.kind) == abi::Layout::scanned ? 0 : 1];
  const Range blocks{object.start.down(detail::block_bytes), object.range().end.up(detail::block_bytes)};
  if (blocks.within(done) == blocks) return;
  done = done.empty() ? blocks : Range{std::min(done.begin, blocks.begin), std::max(done.end, blocks.end)};
  if (mprotect(done.begin.as(), done.size(), PROT_READ | PROT_WRITE | PROT_EXEC) != 0)
    fail("GC_set_pages_executable: the system refuses to make the heap executable");
}

/// The runtime has closed the inline path to get here. It stays closed while leaks are sought.
[[gnu::noinline]] void catch_up() {
  if (!connection.finds_leaks) connection.inline_limit = detail::largest_slot;
  abi::gleaner_libgc_catch_up();
}

[[gnu::noinline]] void* allocate_slowly(Kind kind, Bytes bytes, Bytes alignment, std::size_t cursor) {
  ensure_started();
  if (connection.inline_limit.load(std::memory_order_relaxed) == 0) catch_up();
  // The collections before a failure may have found objects that wait only for their finalizers.
  for (int attempt = 0; attempt == 0 || (attempt < kAttempts && connection.finalizations_ready != 0); ++attempt) {
    attend();
    void* object = gleaner_libgc_allocate(kind, saturating_sub(bytes, settings.unneeded_spare), alignment, cursor);
    if (object == nullptr) continue;
    if (settings.executable) make_executable(abi::gleaner_libgc_find(object));
    return object;
  }
  warn("GC Warning: out of memory for an object of %lu bytes\n", bytes);
  errno = ENOMEM;
  return GC_oom_fn(bytes);
}

/// Takes the path of gc_new_array, after a look at what the thread has freed. The kind is a collectable one.
[[gnu::always_inline]] inline void* allocate_inline(Kind kind, Bytes bytes) {
  const Bytes last_byte = bytes - settings.unneeded_spare;
  if (last_byte >= connection.inline_limit.load(std::memory_order_relaxed)) [[unlikely]] {
    return allocate_slowly(kind, bytes, detail::smallest_slot, 0);
  }
  const unsigned size_class = detail::class_above[last_byte / detail::smallest_slot];
  if (kind <= Kind::scanned && free_lists != nullptr) [[unlikely]] {
    if (void* object = free_lists->pop(kind, size_class)) return object;
  }
  const std::size_t cursor =
      __atomic_load_n(&connection.types[number_of(kind)].first_class, __ATOMIC_RELAXED) + size_class;
  if (void* slot = nullptr; detail::take_slot(cursor, detail::slot_sizes[size_class], slot)) [[likely]] {
    return slot;
  }
  return allocate_slowly(kind, bytes, detail::smallest_slot, cursor);
}

/// Only a mark procedure or a root procedure can keep a list alive whose first words are not scanned. A program that
/// has neither gets such objects one at a time.
bool may_make_lists(Kind kind) {
  return !is_uncollectable(kind) && !connection.finds_leaks &&
         (layout_of(kind) == abi::Layout::scanned || has_procedural_kinds() || has_root_procedure());
}

void allocate_list(Kind kind, Bytes bytes, void** list) {
  void* first = allocate(kind, bytes);
  // The out-of-memory function may have supplied any memory.
  if (may_make_lists(kind) && abi::gleaner_libgc_find(first).kind == kind && !settings.executable)
    return abi::gleaner_libgc_extend_list(first, list);
  if (first != nullptr) *static_cast<void**>(first) = nullptr;
  *list = first;
}

void* allocate_counted(Kind kind, Bytes bytes, Bytes alignment) {
  void* object = allocate_slowly(kind, bytes, alignment, 0);
  if (is_uncollectable(kind)) count_by_hand(0, 0, abi::gleaner_libgc_find(object).size);
  return object;
}

[[gnu::noinline]] void* allocate_uncollectables(Bytes bytes) {
  void* first = allocate_counted(Kind::uncollectable, bytes, detail::smallest_slot);
  if (first != nullptr && bytes < kLargestStocked && !settings.executable && has_free_lists())
    free_lists->stock_uncollectables(saturating_sub(bytes, settings.unneeded_spare));
  return first;
}

/// libgccpp sends every `new` here.
[[gnu::always_inline]] inline void* allocate_uncollectable(Bytes bytes) {
  if (const Bytes last_byte = bytes - settings.unneeded_spare;
      last_byte < detail::largest_slot && free_lists != nullptr) {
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
  const Bytes last_byte = saturating_sub(bytes, settings.unneeded_spare);
  Bytes size = object.size;
  const bool fits =
      last_byte < size && !is_typed(object.kind) && (bytes >= size / 2 || size <= 4 * detail::smallest_slot);
  if (fits || (object.kind <= Kind::scanned && abi::gleaner_libgc_resize(old, last_byte))) {
    // What a later growth uncovers must be zero. Only a large object changes its size here, and then it is exact.
    if (!fits) size = abi::gleaner_libgc_find(old).size;
    if (object.kind != Kind::pointer_free) std::memset((object.start + bytes).as(), 0, size - bytes);
    return old;
  }
  // A typed object's descriptor says nothing of a new size, so the copy is scanned whole.
  void* moved = allocate(is_typed(object.kind) ? Kind::scanned : object.kind, bytes);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, old, std::min(bytes, size));
  release(old);
  return moved;
}

char* duplicate(const char* text, Bytes length) {
  auto* copy = static_cast<char*>(allocate_inline(Kind::pointer_free, length + 1));
  if (copy == nullptr) return nullptr;
  copy[length] = '\0';
  return static_cast<char*>(std::memcpy(copy, text, length));
}

}  // namespace

void* allocate(Kind kind, Bytes bytes, Bytes alignment) {
  if (alignment <= detail::smallest_slot) {
    if (!is_uncollectable(kind)) return allocate_inline(kind, bytes);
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
  count_by_hand(object.size, 0, is_uncollectable(object.kind) ? -Bytes{object.size} : 0);
}

void flush_counts() {
  if (free_lists != nullptr) free_lists->flush_counts();
}

GLEANER_EXPORT void* GC_malloc(Bytes bytes) { return allocate_inline(Kind::scanned, bytes); }
GLEANER_EXPORT void* GC_malloc_atomic(Bytes bytes) { return allocate_inline(Kind::pointer_free, bytes); }
GLEANER_EXPORT void* GC_malloc_uncollectable(Bytes bytes) { return allocate_uncollectable(bytes); }
GLEANER_EXPORT void* GC_malloc_atomic_uncollectable(Bytes bytes) {
  return allocate(Kind::uncollectable_pointer_free, bytes);
}

// With these the program promises something that our collector has no use for.
GLEANER_EXPORT_ALIAS("GC_malloc") void* GC_malloc_ignore_off_page(Bytes);
GLEANER_EXPORT_ALIAS("GC_malloc") void* GC_malloc_stubborn(Bytes);
GLEANER_EXPORT_ALIAS("GC_malloc_atomic") void* GC_malloc_atomic_ignore_off_page(Bytes);

GLEANER_EXPORT void* GC_generic_malloc(Bytes bytes, int kind) { return allocate(kind_numbered(kind), bytes); }
GLEANER_EXPORT_ALIAS("GC_generic_malloc") void* GC_generic_malloc_ignore_off_page(Bytes, int);
GLEANER_EXPORT_ALIAS("GC_generic_malloc") void* GC_generic_malloc_uncollectable(Bytes, int);
GLEANER_EXPORT_ALIAS("GC_generic_malloc") void* GC_generic_or_special_malloc(Bytes, int);
GLEANER_EXPORT_ALIAS("GC_generic_malloc") void* GC_malloc_kind(Bytes, int);
GLEANER_EXPORT_ALIAS("GC_generic_malloc") void* GC_malloc_kind_global(Bytes, int);

GLEANER_EXPORT void* GC_malloc_many(Bytes bytes) {
  void* list = nullptr;
  allocate_list(Kind::scanned, bytes, &list);
  return list;
}
/// The caller has counted the spare byte.
GLEANER_EXPORT void GC_generic_malloc_many(Bytes bytes, int kind, void** list) {
  ensure_started();
  allocate_list(kind_numbered(kind), saturating_sub(bytes + settings.unneeded_spare, 1), list);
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
GLEANER_EXPORT Bytes GC_get_size_map_at(int bytes) {
  if (bytes < 0 || bytes > kLargestInSizeMap) return ~Bytes{0};
  const Bytes last_byte = saturating_sub(static_cast<Bytes>(bytes), settings.unneeded_spare);
  return detail::slot_sizes[detail::class_above[last_byte / detail::smallest_slot]];
}
/// Prints the objects that the calling thread has freed and will use again. No other list of free objects exists.
GLEANER_EXPORT void GC_print_free_list(int number, Bytes granules) {
  const Kind kind = kind_numbered(number);
  if (free_lists == nullptr || kind > Kind::uncollectable || granules - 1 >= detail::class_above.size()) return;
  const AllocationLocked locked;
  free_lists->for_each(kind, detail::class_above[granules - 1],
                       [](Address object) { GC_printf("Free object at %p\n", object.as()); });
}
GLEANER_EXPORT int GC_get_kind_and_size(const void* pointer, Bytes* size) {
  const Object object = abi::gleaner_libgc_find(pointer);
  if (size != nullptr) *size = object.size;
  return static_cast<int>(object.kind);
}

// The kernel sees every store, so there is nothing to declare.
GLEANER_EXPORT void GC_end_stubborn_change(const void* /*object*/) {}
GLEANER_EXPORT_ALIAS("GC_end_stubborn_change") void GC_change_stubborn(const void*);
GLEANER_EXPORT_ALIAS("GC_end_stubborn_change") void GC_debug_change_stubborn(const void*);
GLEANER_EXPORT_ALIAS("GC_end_stubborn_change") void GC_debug_end_stubborn_change(const void*);
GLEANER_EXPORT void GC_ptr_store_and_dirty(void* where, const void* pointer) {
  *static_cast<const void**>(where) = pointer;
}
GLEANER_EXPORT void GC_noop1(Word /*kept_until_here*/) {}

}  // namespace gleaner::libgc
