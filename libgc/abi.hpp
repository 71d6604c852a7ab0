// What libgleaner.so offers a guest: a library that presents another collector's interface, as libgc.so.1 does. The two
// are built together, so none of this is public or stable. A process has at most one guest.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "gleaner/detail/abi.hpp"
#include "platform/units.hpp"

namespace gleaner::libgc::abi {

enum class Kind : std::uint8_t { pointer_free, scanned, uncollectable, uncollectable_pointer_free, foreign };

/// Two words, so that it comes back in registers. `size` is that of the slot.
struct Object {
  Address start;
  Bytes size : 56 = 0;
  Kind kind : 8 = Kind::foreign;

  explicit operator bool() const { return kind != Kind::foreign; }
};

/// What a dead object with a finalizer does to the others that it reaches.
enum class Order : std::uint8_t {
  /// They wait for it, and so does the object if it reaches itself.
  topological,
  /// The same, but its own pointers to itself do not count.
  ignore_self,
  none,
  /// Topological, and it also waits for unordered objects that reach it.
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

/// When a link clears: before its target's finalizer is queued, or once no finalizer can revive the target.
enum class LinkKind : std::uint8_t { brief, lasting };
enum class LinkResult : std::uint8_t { done, duplicate, not_found };

/// Zero leaves a setting to the runtime. GLEANER_OPTIONS has the last word.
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
  bool may_track_writes;
};

/// Lives in the guest for good, and is a root like any static data.
struct Link {
  /// For Kind::pointer_free, Kind::scanned and Kind::uncollectable_pointer_free.
  std::array<detail::type_info, 3> types;
  /// Nothing is reclaimed while it is nonzero. The program writes it at will, and it is read again in each pause.
  const volatile int* disabled;
  /// Asked, with the allocation lock held, before the heap's growth leads to a collection.
  bool (*allows_automatic)();
  /// Around each pause that may reclaim, with the allocation lock held and the world running.
  void (*before_pause)();
  void (*after_pause)();

  /// Large pointer-free objects are to be zeroed as well.
  std::atomic<bool> zeroes_everything{false};

  // Written by the runtime, in pauses or under its own lock.
  std::atomic<std::uint64_t> collections{0};
  std::atomic<std::uint64_t> young_in_a_row{0};
  std::atomic<std::size_t> finalizations_ready{0};
  /// The complement of an object that waits for itself, or zero.
  std::atomic<Word> finalization_cycle{0};
};

#ifdef __clang__
#pragma clang diagnostic ignored "-Wreturn-type-c-linkage"  // Only the names are C's.
#endif
extern "C" {
/// Comes first, and once. `log` is a path for the collection log, or null.
GLEANER_API void gleaner_libgc_attach(Link* link, const Settings* settings, const char* log) noexcept;
/// Takes effect at the next allocation that leaves the inline path. Allowed under the allocation lock.
GLEANER_API void gleaner_libgc_configure(const Settings* settings) noexcept;
GLEANER_API Usage gleaner_libgc_usage() noexcept;
GLEANER_API void gleaner_libgc_start_workers() noexcept;

/// Of more than `bytes`, or null. Zeroed, unless it is large and pointer-free.
/// `cursor` is the one that the inline path found empty, or zero.
GLEANER_API void* gleaner_libgc_allocate(Kind kind, Bytes bytes, Bytes alignment, std::size_t cursor) noexcept;
/// Up to `count` small, zeroed objects of Kind::uncollectable, without collecting. Says how many.
GLEANER_API unsigned gleaner_libgc_allocate_uncollectables(Bytes bytes, Address* objects, unsigned count) noexcept;
/// A zeroed, pointer-free object for the guest itself, or null.
GLEANER_API void* gleaner_libgc_allocate_without_collecting(Bytes bytes) noexcept;
/// The guest's object that `pointer` points into.
GLEANER_API Object gleaner_libgc_find(const void* pointer) noexcept;
/// Whether the large object now holds more than `bytes` where it lies.
GLEANER_API bool gleaner_libgc_resize(void* object, Bytes bytes) noexcept;
/// Forgets the object's finalizer and the links inside it. The guest then uses it again, drops it, or passes it to
/// gleaner_free(). Warns if no object starts there.
GLEANER_API Object gleaner_libgc_release(void* object) noexcept;
/// While other threads run. No block changes hands by a collection meanwhile.
GLEANER_API void gleaner_libgc_for_each_object(void (*visit)(Object)) noexcept;

/// False if nothing could be collected.
GLEANER_API bool gleaner_libgc_collect(bool give_back_memory) noexcept;
/// Does what is due, and some of a cycle's work. Says whether the cycle goes on.
GLEANER_API bool gleaner_libgc_collect_a_little() noexcept;
/// A system call that the runtime's own threads would make fail. Sets errno.
GLEANER_API int gleaner_libgc_call_alone(long number, long first, long second) noexcept;
/// For the rest of gleaner::safe_region's call, the thread may handle pointers again.
GLEANER_API void gleaner_libgc_leave_safe_region() noexcept;
/// The allocation lock: nothing is found dead while a thread holds it. Not recursive.
GLEANER_API void gleaner_libgc_lock() noexcept;
GLEANER_API void gleaner_libgc_unlock() noexcept;
GLEANER_API bool gleaner_libgc_holds_lock() noexcept;

/// Replaces the finalizer, or removes it if `run` is null, and gives the one before. Each new one counts as `weight`
/// bytes toward the next collection.
GLEANER_API Finalizer gleaner_libgc_set_finalizer(void* object, Finalizer finalizer, Order order,
                                                  Bytes weight) noexcept;
/// The next whose object is dead. False if there is none.
GLEANER_API bool gleaner_libgc_take_finalization(Finalization* next) noexcept;
/// Queues every finalizer, though its object lives. False if there was none.
GLEANER_API bool gleaner_libgc_queue_all_finalizers() noexcept;

/// `unscanned` says that the program expects no pointer at `link` to count, if it lies outside the guest's objects and
/// added roots. A duplicate takes the new target.
GLEANER_API LinkResult gleaner_libgc_add_link(LinkKind kind, void** link, const void* target, bool unscanned) noexcept;
GLEANER_API LinkResult gleaner_libgc_move_link(LinkKind kind, void** from, void** to, bool unscanned) noexcept;
GLEANER_API LinkResult gleaner_libgc_remove_link(LinkKind kind, void** link) noexcept;

GLEANER_API void gleaner_libgc_add_roots(Range range) noexcept;
/// Those that were added and lie wholly in `range`.
GLEANER_API void gleaner_libgc_remove_roots(Range range) noexcept;
GLEANER_API void gleaner_libgc_exclude_roots(Range range) noexcept;
GLEANER_API void gleaner_libgc_clear_exclusions() noexcept;
}

}  // namespace gleaner::libgc::abi
