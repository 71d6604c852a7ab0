// What libgleaner.so offers to libgc.so.1, which is called the client here. The client knows Boehm's names and
// encodings, and this side knows the heap. The two are built together, so none of this is public or stable.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "gleaner/detail/abi.hpp"
#include "platform/units.hpp"

namespace gleaner::libgc::abi {

/// The first four have Boehm's numbers. The kinds that the program adds follow them.
enum class Kind : std::uint8_t { pointer_free, scanned, uncollectable, uncollectable_pointer_free, foreign = 0xff };
inline constexpr unsigned kBuiltInKinds = 4, kMostKinds = 64;

constexpr unsigned number_of(Kind kind) { return static_cast<unsigned>(kind); }
constexpr bool is_uncollectable(Kind kind) {
  return kind == Kind::uncollectable || kind == Kind::uncollectable_pointer_free;
}

/// How the pointers in the objects of a kind are found.
enum class Layout : std::uint8_t {
  pointer_free,
  /// Any word may be a pointer, so the marker scans the object itself.
  scanned,
  /// Hooks::mark_object finds them, and reads nothing but the object.
  described,
  /// Hooks::mark_object finds them, and may run the program's code or read its other memory.
  procedural,
};

/// It has two words, so that it is returned in registers. `size` is that of the slot.
struct Object {
  Address start;
  Bytes size : 56 = 0;
  Kind kind : 8 = Kind::foreign;

  explicit operator bool() const { return kind != Kind::foreign; }
  [[nodiscard]] Range range() const { return Range::sized(start, size); }
};

/// What a dead object with a finalizer does to the others that it reaches.
enum class Order : std::uint8_t {
  /// They wait for it, and so does the object if it reaches itself.
  topological,
  /// They wait for it, but its own pointers to itself do not count.
  ignore_self,
  none,
  /// As with `topological`, and it also waits for unordered objects that reach it.
  unreachable,
};

struct Finalizer {
  void (*run)(void* object, void* data);
  void* data;
};

struct Finalization {
  void* object;
  Finalizer finalizer;
};

/// A short link clears before its target's finalizer is queued, and a long one once no finalizer can revive the target.
enum class LinkKind : std::uint8_t { short_link, long_link };
enum class LinkResult : std::uint8_t { done, duplicate, not_found };

/// The state of a toggle reference, in Boehm's numbering.
enum class Toggle : std::uint8_t { drop, strong, weak };

/// The first two are in the order of LinkKind.
enum class Table : std::uint8_t { short_links, long_links, finalizers };
/// A link and its target, or an object and its finalizer's data. `key` is null past the end of the table.
struct TableEntry {
  Address key, other;
};

/// Zero leaves a setting to the runtime. GLEANER_OPTIONS takes precedence.
struct Settings {
  Bytes min_heap = 0;
  Bytes max_heap = 0;
  unsigned workers = 0;
  Duration max_pause{};
  /// Scales the room that the policy leaves above the live bytes.
  double headroom = 1;

  bool operator==(const Settings&) const = default;
};

struct Usage {
  Bytes held, used, allocated, reclaimed;
  unsigned workers;
};

/// The runtime calls these on the program thread that collects, which holds the allocation lock.
struct Hooks {
  /// Says whether the heap's growth may lead to a collection now.
  bool (*allows_automatic)();
  /// These two bracket each pause that may reclaim. The world is running during both.
  void (*before_pause)();
  void (*after_pause)();
  /// These run in the pause: before marking, after the roots are traced, and once all that is reachable is
  /// marked. The last two may mark more.
  void (*before_marking)();
  void (*push_roots)();
  void (*after_marking)();
  /// Runs last in the pause, whether or not the trace has ended, unless the world could not be stopped.
  void (*before_resume)();
  /// Runs in the pause, and passes the pointers of a described or procedural object to gleaner_libgc_mark().
  void (*mark_object)(Object object);
  /// Gives the new state of a toggle reference, before a pause.
  Toggle (*toggle)(void* object);
  /// Runs after a pause, for each object whose finalizer is about to be queued.
  void (*on_finalizable)(void* object);
  /// Runs after a collection, with the dead objects that are leaks or have a disclaim procedure. It may free them.
  void (*dispose)(const Address* objects, std::size_t count);
};

/// The state that the two libraries share. It is static data of the client's.
struct Connection {
  Hooks hooks;
  /// Nothing is reclaimed while this is nonzero. The program writes it at will, so each pause reads it again.
  const volatile int* disabled = nullptr;
  /// Only sizes below this are allocated inline. The runtime stores zero to have the program's next allocation call
  /// gleaner_libgc_catch_up(), and the client raises it again before that call.
  std::atomic<Bytes> inline_limit{0};

  // The client writes these.
  /// Large pointer-free objects are to be zeroed as well.
  std::atomic<bool> zeroes_everything{false};
  /// Each object that is allocated from now on, and found dead before it is freed, goes to Hooks::dispose.
  std::atomic<bool> finds_leaks{false};
  /// The number of threads that are running finalizers. A thread counts itself before it takes the first.
  std::atomic<int> finalizing_threads{0};

  // The runtime writes these, in pauses or under its own lock.
  std::atomic<std::uint64_t> collections{0};
  std::atomic<std::uint64_t> young_in_a_row{0};
  std::atomic<std::size_t> finalizations_ready{0};
  /// The complement of the address of an object that waits for itself, or zero.
  std::atomic<Word> finalization_cycle{0};
  /// The type of each kind but Kind::uncollectable, for the inline path.
  std::array<detail::type_info, kMostKinds> types{};
};

#ifdef __clang__
#pragma clang diagnostic ignored "-Wreturn-type-c-linkage"  // Only the names are C's.
#endif
extern "C" {
/// The client calls this first, and once. `log` is a path for the collection log, or null.
GLEANER_API void gleaner_libgc_attach(Connection* connection, const Settings* settings, const char* log) noexcept;
/// Takes effect at the next allocation that leaves the inline path. It may be called under the allocation lock.
GLEANER_API void gleaner_libgc_configure(const Settings* settings) noexcept;
GLEANER_API Usage gleaner_libgc_usage() noexcept;
GLEANER_API void gleaner_libgc_start_workers() noexcept;
/// Brings the next collection nearer, as allocating `bytes` would.
GLEANER_API void gleaner_libgc_add_weight(Bytes bytes) noexcept;

/// Gives Kind::foreign if there are too many kinds. The caller holds the allocation lock.
GLEANER_API Kind gleaner_libgc_add_kind(Layout layout) noexcept;
/// The kind's dead objects go to Hooks::dispose from now on. With `marks_children`, what they point at is kept.
GLEANER_API void gleaner_libgc_disclaim_kind(Kind kind, bool marks_children) noexcept;

/// Gives an object of more than `bytes`, or null. It is zeroed, unless it is large and of Kind::pointer_free.
/// `cursor` is the one that the inline path found empty, or zero.
GLEANER_API void* gleaner_libgc_allocate(Kind kind, Bytes bytes, Bytes alignment, std::size_t cursor) noexcept;
/// Links more objects like the new, collectable object `first` behind it, through their first words, and stores the
/// list. No pause comes between the two, and nothing is collected.
GLEANER_API void gleaner_libgc_extend_list(void* first, void** list) noexcept;
/// Allocates up to `count` small, zeroed objects of Kind::uncollectable, without collecting, and gives their number.
GLEANER_API unsigned gleaner_libgc_allocate_uncollectables(Bytes bytes, Address* objects, unsigned count) noexcept;
/// Gives a zeroed, pointer-free object for the client's own use, or null.
GLEANER_API void* gleaner_libgc_allocate_without_collecting(Bytes bytes) noexcept;
/// Gives the client's object that `pointer` points into.
GLEANER_API Object gleaner_libgc_find(const void* pointer) noexcept;
/// Tries to make a large object hold more than `bytes` where it lies, and says whether that worked.
GLEANER_API bool gleaner_libgc_resize(void* object, Bytes bytes) noexcept;
/// Forgets the object's finalizer and the links inside it. The client then uses it again, drops it, or passes it to
/// gleaner_free(). Warns if no object starts there.
GLEANER_API Object gleaner_libgc_release(void* object) noexcept;
/// Visits the client's objects in the order of their addresses. The caller holds the allocation lock.
GLEANER_API void gleaner_libgc_for_each_object(void (*visit)(Object, void* data), void* data) noexcept;
GLEANER_API Range gleaner_libgc_heap_range() noexcept;

/// Gives false if nothing could be collected.
GLEANER_API bool gleaner_libgc_collect(bool give_back_memory) noexcept;
/// Does what is due, and some of a cycle's work. Says whether the cycle goes on.
GLEANER_API bool gleaner_libgc_collect_a_little() noexcept;
/// Runs the collection that fell due while the program was outside the client's calls, if there is one.
GLEANER_API void gleaner_libgc_catch_up() noexcept;
/// Collects if malloc is another allocator's and its heap has grown much, since finalizers may free that memory.
GLEANER_API void gleaner_libgc_watch_malloc() noexcept;

/// Makes a system call that the runtime's own threads would cause to fail. Sets errno.
GLEANER_API int gleaner_libgc_call_alone(long number, long first, long second) noexcept;
/// Nothing is found dead while a thread holds the allocation lock. It is not recursive.
GLEANER_API void gleaner_libgc_lock() noexcept;
GLEANER_API void gleaner_libgc_unlock() noexcept;
GLEANER_API bool gleaner_libgc_holds_lock() noexcept;
/// Says whether a signal handler could block this thread without holding up other threads or collections.
GLEANER_API bool gleaner_libgc_may_suspend() noexcept;
/// Gives the stack pointer of the thread with this kernel id during a pause, or null.
GLEANER_API void* gleaner_libgc_stack_pointer(int thread) noexcept;

// The caller of these four holds the allocation lock. What the first two are given outside a trace waits for the next.
GLEANER_API void gleaner_libgc_mark(Address target) noexcept;
GLEANER_API void gleaner_libgc_scan(Range range) noexcept;
GLEANER_API bool gleaner_libgc_is_marked(Object object) noexcept;
GLEANER_API void gleaner_libgc_set_marked(Object object, bool marked) noexcept;

/// Replaces the finalizer, or removes it if `run` is null, and gives the one before. Each new one counts as `weight`
/// bytes toward the next collection.
GLEANER_API Finalizer gleaner_libgc_set_finalizer(void* object, Finalizer finalizer, Order order,
                                                  Bytes weight) noexcept;
/// Takes the next finalizer whose object is dead. Gives false if there is none. `next` holds the one that the
/// caller has just run, or zeros.
GLEANER_API bool gleaner_libgc_take_finalization(Finalization* next) noexcept;
/// Queues every finalizer, though its object lives. Gives false if there was none.
GLEANER_API bool gleaner_libgc_queue_all_finalizers() noexcept;

/// `unscanned` says that the program expects no pointer at `link` to count, if it lies outside the client's objects and
/// added roots. A duplicate takes the new target.
GLEANER_API LinkResult gleaner_libgc_add_link(LinkKind kind, void** link, const void* target, bool unscanned) noexcept;
GLEANER_API LinkResult gleaner_libgc_move_link(LinkKind kind, void** from, void** to, bool unscanned) noexcept;
GLEANER_API LinkResult gleaner_libgc_remove_link(LinkKind kind, void** link) noexcept;
GLEANER_API TableEntry gleaner_libgc_table_entry(Table table, std::size_t index) noexcept;
/// The caller holds the allocation lock.
GLEANER_API void gleaner_libgc_add_toggle(void* object, Toggle state) noexcept;

GLEANER_API void gleaner_libgc_add_roots(Range range) noexcept;
/// Removes the added roots that lie wholly in `range`.
GLEANER_API void gleaner_libgc_remove_roots(Range range) noexcept;
GLEANER_API void gleaner_libgc_exclude_roots(Range range) noexcept;
GLEANER_API void gleaner_libgc_clear_exclusions() noexcept;
/// Excludes `range` from the roots of the coming pause alone. Call it in Hooks::before_pause.
GLEANER_API void gleaner_libgc_skip_roots(Range range) noexcept;
}

}  // namespace gleaner::libgc::abi
