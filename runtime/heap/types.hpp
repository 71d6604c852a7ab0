// Types and their classes of slots. A block carries its class, so a type costs nothing per object.
#pragma once

#include <array>
#include <atomic>
#include <span>
#include <string_view>

#include "gleaner/detail/abi.hpp"
#include "platform/function_ref.hpp"
#include "platform/sync.hpp"
#include "runtime/base/cursors.hpp"
#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime {

enum class Kind : std::uint8_t {
  collected,
  malloc,
  /// It is freed by hand as a malloc block is, but never counts as a leak.
  uncollectable,
};

/// A type does not change once it is registered, and is never freed.
struct Type {
  Kind kind;
  /// The bits are those of detail::type_flag.
  std::uint32_t flags;
  Bytes element_size;
  Bytes alignment;
  void (*destroy)(void* slot, detail::trailer armed) noexcept;
  std::string_view name;
  /// The declared pointers of one element.
  std::span<const detail::field_run> fields;
  /// A single object has one class. An array has one for each size class and then one for large arrays. malloc has
  /// kMallocShards such sets.
  std::span<SlotClass> classes;

  [[nodiscard]] bool has(detail::type_flag flag) const { return (flags & flag) != 0; }
  /// Whether the collector runs its destructor.
  [[nodiscard]] bool is_finalizable() const { return destroy != nullptr && !has(detail::skips_destructor); }
  [[nodiscard]] bool is_explicit() const { return kind != Kind::collected; }
};

/// Blocks with free slots are listed by the eighth to which they are full.
inline constexpr unsigned kFillLevels = 8;

struct SlotClass {
  const Type* type;
  /// Guards what follows, and the class's blocks. Classes share these locks, so a thread holds only one.
  platform::Lock* lock;
  /// It is zero for large objects.
  Bytes slot_size;
  unsigned slots_per_block;
  /// The index of its cursor in each thread's table.
  std::uint32_t id;
  /// Its place in the set.
  unsigned size_class;
  std::array<BlockIndex, kFillLevels> lists;
  /// A bit for each of those lists that is not empty. Allocators read it without the lock, as a hint.
  Relaxed<std::uint8_t> listed_levels;
  /// The block that threads are sharing out, and its first slot that is in no thread's buffer yet.
  BlockIndex current;
  unsigned next_slot;
  /// The program has used a block of this class that looked unreachable, so such blocks are kept.
  std::atomic<bool> hides_pointers;

  [[nodiscard]] bool is_large() const { return slot_size == 0; }
  void clear_lists() {
    lists.fill(kNoBlock);
    listed_levels = 0;
  }
};

inline constexpr std::size_t kArrayClasses = detail::size_classes + 1;
/// Threads that take slots from the same block fight over the cache lines of its states, so they are spread out.
inline constexpr std::size_t kMallocShards = 8;

/// Registers the two explicit types. Call it once, at start-up.
void create_explicit_types();
const Type& explicit_type(Kind kind);

/// Gives the runtime's copy of `info`, which the first call registers, or null past the limit on classes. Call it
/// outside any NoStop, since it may take the loader's lock.
const Type* type_of(detail::type_info& info);
/// The class whose slots hold more than `bytes` at this alignment.
SlotClass& class_for(const Type& type, Bytes bytes, Bytes alignment, std::size_t shard = 0);
void for_each_class(FunctionRef<void(SlotClass&)> visit);

inline SlotClass& class_of(BlockIndex block) { return *heap.blocks[block].slot_class.load(std::memory_order_acquire); }
inline const Type& type_of(const Slot& slot) { return *class_of(slot.block).type; }

/// Whether the program has allocated any collected type, any whose destructor the collector runs, any whose destructor
/// it skips, and any with gc_fields.
bool has_collected_types();
bool has_finalizable_types();
bool has_skipping_types();
inline bool has_destructible_types() { return has_finalizable_types() || has_skipping_types(); }
bool has_declared_types();
bool has_soft_references();
std::size_t collected_type_count();

void lock_classes_for_fork();
void unlock_classes_after_fork();

}  // namespace gleaner::runtime
