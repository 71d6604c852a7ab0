#include "runtime/references/references.hpp"

#include <bit>

#include "platform/own_memory.hpp"
#include "platform/sanitizers.hpp"
#include "runtime/heap/blocks.hpp"
#include "runtime/heap/sweep.hpp"
#include "runtime/references/destructors.hpp"

namespace gleaner::runtime {

/// A weak map's entry, or an action.
struct Attachment {
  /// Among those of its handle.
  Attachment* next;
  Attachment* previous;
  /// In its bucket of the index.
  Attachment* bucket_next;
  /// Null for an action.
  detail::weak_table* table;
  Attachment* table_next;
  Attachment* table_previous;
  Handle* handle;
  Bytes key_offset;
  /// Held through a handle, so that it may move. An action's address is the offset.
  detail::weak_handle value;
  /// In `young_values`, which it stays through reuse.
  bool remembered;
  bool indexed;
};

struct Handle {
  /// read_weak() reads these two without the lock, so handles are never unmapped.
  std::atomic<Address> target;
  std::atomic<std::uint16_t> generation;
  Attachment* attachments;
  Handle* next;
};

}  // namespace gleaner::runtime

struct gleaner::detail::weak_table {
  runtime::Attachment* first;
  std::size_t size;
};

namespace gleaner::runtime {
namespace {

using platform::Locked;

/// Keeps unused records for reuse, linked through `next`.
template <class Record>
class Recycler {
 public:
  Record* take() {
    if (unused_ != nullptr) return std::exchange(unused_, unused_->next);
    if (left_ == 0)
      fresh_ = static_cast<Record*>(platform::own_allocate((left_ = 32_KiB / sizeof(Record)) * sizeof(Record)));
    --left_;
    return fresh_++;
  }
  void give(Record* record) { record->next = std::exchange(unused_, record); }

 private:
  Record* unused_ = nullptr;
  Record* fresh_ = nullptr;
  std::size_t left_ = 0;
};

/// Finds the entries of an object that has many, such as an array whose elements are keys. An entry that came first on
/// its handle is left out, and stays first there, so the usual object with one entry costs nothing here.
class EntryIndex {
 public:
  [[nodiscard]] Attachment* find(const detail::weak_table* table, const Handle* handle, Bytes key_offset) const {
    Attachment* entry = count_ != 0 ? bucket(table, handle, key_offset) : nullptr;
    while (entry != nullptr && (entry->table != table || entry->handle != handle || entry->key_offset != key_offset))
      entry = entry->bucket_next;
    return entry;
  }

  void add(Attachment& entry) {
    if (++count_ > buckets_.size()) grow();
    chain(entry);
  }

  void remove(const Attachment& entry) {
    Attachment** link = &bucket(entry.table, entry.handle, entry.key_offset);
    while (*link != &entry) link = &(*link)->bucket_next;
    *link = entry.bucket_next;
    if (--count_ == 0) buckets_.reset();
  }

 private:
  /// By the handle and not the address, since the object may move.
  Attachment*& bucket(const detail::weak_table* table, const Handle* handle, Bytes key_offset) const {
    constexpr Word kGoldenRatio = 0x9e3779b97f4a7c15;
    Word hash = 0;
    for (const Word part : {Address::of(table).value(), Address::of(handle).value(), key_offset}) {
      hash = (std::rotl(hash, 32) ^ part) * kGoldenRatio;
    }
    return buckets_[hash >> std::countl_zero(buckets_.size() - 1)];
  }

  void chain(Attachment& entry) {
    entry.bucket_next = std::exchange(bucket(entry.table, entry.handle, entry.key_offset), &entry);
  }

  void grow() {
    platform::ScopedVector<Attachment*> old;
    old.swap(buckets_);
    buckets_.resize(std::max<std::size_t>(2 * old.size(), 32));
    for (Attachment* entry : old) {
      while (entry != nullptr) chain(*std::exchange(entry, entry->bucket_next));
    }
  }

  /// A power of two of them.
  platform::OwnVector<Attachment*> buckets_;
  std::size_t count_ = 0;
};

// All under `lock`, which comes after the classes' locks.
constinit platform::Lock lock;
constinit Recycler<Handle> handles;
constinit Recycler<Attachment> attachments;
constinit EntryIndex entry_index;
constinit platform::OwnVector<Attachment*> young_values;
/// Handles, since a young collection may move the objects before the concurrent trace takes them.
constinit platform::OwnVector<detail::weak_handle> barrier_roots;
/// read_weak() reads it without the lock. It is raised only in pauses.
constinit Relaxed<ReferenceBarrier> barrier = ReferenceBarrier::none;
constinit bool actions_waiting = false;

Handle* handle_of(const Slot& slot) {
  // Without the lock this is a hint, which is right for the caller that owns or sweeps the object.
  Handle** all = __atomic_load_n(&heap.blocks[slot.block].handles, __ATOMIC_ACQUIRE);
  return all != nullptr ? __atomic_load_n(&all[slot.index], __ATOMIC_RELAXED) : nullptr;
}

Handle*& entry_for(const Slot& slot) {
  Handle**& all = heap.blocks[slot.block].handles;
  if (all == nullptr) {
    const Bytes size = class_of(slot.block).slots_per_block * sizeof(void*);
    __atomic_store_n(&all, static_cast<Handle**>(platform::own_allocate(size)), __ATOMIC_RELEASE);
  }
  return all[slot.index];
}

Handle& ensure_handle(const Slot& slot) {
  Handle*& handle = entry_for(slot);
  if (handle == nullptr) {
    Handle* made = handles.take();
    made->target.store(slot.address, std::memory_order_release);  // After the change of generation, for read_weak().
    made->attachments = nullptr;
    __atomic_store_n(&handle, made, __ATOMIC_RELAXED);
  }
  return *handle;
}

Attachment& attach(Handle& handle, detail::weak_table* table, Bytes key_offset, detail::weak_handle value) {
  Attachment& added = *attachments.take();
  Attachment* first = handle.attachments;
  Attachment*& place = first != nullptr ? first->next : handle.attachments;
  added = {place,
           first,
           nullptr,
           table,
           nullptr,
           nullptr,
           &handle,
           key_offset,
           value,
           added.remembered,
           table != nullptr && first != nullptr};
  if (place != nullptr) place->previous = &added;
  place = &added;
  if (added.indexed) entry_index.add(added);
  if (table != nullptr) {
    added.table_next = std::exchange(table->first, &added);
    if (added.table_next != nullptr) added.table_next->table_previous = &added;
    ++table->size;
  }
  return added;
}

void detach(Attachment& gone) {
  (gone.previous != nullptr ? gone.previous->next : gone.handle->attachments) = gone.next;
  if (gone.next != nullptr) gone.next->previous = gone.previous;
  if (gone.indexed) entry_index.remove(gone);
  if (gone.table != nullptr) {
    (gone.table_previous != nullptr ? gone.table_previous->table_next : gone.table->first) = gone.table_next;
    if (gone.table_next != nullptr) gone.table_next->table_previous = gone.table_previous;
    --gone.table->size;
  }
  gone.table = nullptr;
  attachments.give(&gone);
}

Attachment* find_entry(const detail::weak_table& table, Address key) {
  const Slot slot = heap.find(key);
  const Handle* handle = slot ? handle_of(slot) : nullptr;
  Attachment* first = handle != nullptr ? handle->attachments : nullptr;
  if (first == nullptr || (first->table == &table && first->key_offset == key - slot.address)) return first;
  return first->next != nullptr ? entry_index.find(&table, handle, key - slot.address) : nullptr;
}

/// The target as of the last sweep of its block, or null.
Address resolve(detail::weak_handle weak) {
  if (weak.entry == 0) return Address(weak.offset);
  const Handle& handle = *Address(weak.entry & kAddressMask).as<Handle>();
  // Acquire, and in this order: a target stored for a later use of the handle comes with a later generation.
  const Address target = handle.target.load(std::memory_order_acquire);
  return handle.generation.load(std::memory_order_acquire) == weak.entry >> 48 ? target + weak.offset : Address();
}

bool is_young(Address object) {
  const Slot slot = heap.find(object);
  return slot && slot_state::kIsYoung.matches(slot_state::load(slot.state));
}

void retire(const Slot& slot, bool gone) {
  if (handle_of(slot) == nullptr) return;
  const Locked guard(lock);
  Handle* handle = std::exchange(entry_for(slot), nullptr);
  while (Attachment* first = handle->attachments) {
    if (first->table == nullptr && gone) {
      queue_action(resolve(first->value).as<detail::action>());
    } else if (first->table == nullptr) {
      attach(ensure_handle(slot), nullptr, 0, first->value);
      actions_waiting = true;
    }
    detach(*first);
  }
  // A handle whose generations are used up is never used again, or an old reference would see its new target.
  if (++handle->generation != std::numeric_limits<std::uint16_t>::max()) handles.give(handle);
}

}  // namespace

detail::weak_handle make_weak(Address target) {
  if (!heap.contains(target)) return {0, target.value()};
  const Slot slot = prepare_for_notes(target);
  if (!slot) return {};
  const Locked guard(lock);
  const Handle& handle = ensure_handle(slot);
  return {Address::of(&handle).value() | Word{handle.generation} << 48, target - slot.address};
}

Address read_weak(detail::weak_handle weak) {
  const Address target = resolve(weak);
  const Slot slot = heap.find(target);
  if (slot) sweep_if_needed(slot.block);
  if (!resolve(weak)) return {};
  if (barrier == ReferenceBarrier::values_and_reads && slot &&
      unreached_by(Trace::whole).matches(slot_state::load(slot.state))) {
    const Locked guard(lock);
    // It records the address, since the program may delete the object after it has taken a pointer out of it. Nothing
    // moves while this barrier is up.
    barrier_roots.push_back({0, target.value()});
  }
  return target;
}

void add_action(const Slot& target, detail::action* action) {
  prepare_for_notes(target.address);
  const Locked guard(lock);
  attach(ensure_handle(target), nullptr, 0, {0, Address::of(action).value()});
}

detail::weak_table* create_table() { return platform::own_new<detail::weak_table>(); }

void clear_table(detail::weak_table& table) {
  const Locked guard(lock);
  while (table.first != nullptr) detach(*table.first);
}

void destroy_table(detail::weak_table* table) {
  clear_table(*table);
  platform::own_free(table, sizeof *table);
}

void table_set(detail::weak_table& table, Address key, Address value) {
  platform::sanitizers::publish(&table);
  const detail::weak_handle held = make_weak(value);
  const Slot slot = prepare_for_notes(key, BlockDescriptor::kAttached);
  if (!slot) return;
  const Locked guard(lock);
  Attachment* entry = find_entry(table, key);
  if (entry == nullptr) entry = &attach(ensure_handle(slot), &table, key - slot.address, {});
  entry->value = held;
  if (is_young(value) && !std::exchange(entry->remembered, true)) young_values.push_back(entry);
  if (barrier != ReferenceBarrier::none) barrier_roots.push_back(held);
}

Address table_get(detail::weak_table& table, Address key) {
  if (const Slot slot = heap.find(key)) sweep_if_needed(slot.block);
  Address value;
  {
    const Locked guard(lock);
    if (const Attachment* entry = find_entry(table, key)) value = resolve(entry->value);
  }
  platform::sanitizers::receive(&table);
  return value;
}

bool table_erase(detail::weak_table& table, Address key) {
  const Locked guard(lock);
  Attachment* entry = find_entry(table, key);
  if (entry != nullptr) detach(*entry);
  return entry != nullptr;
}

std::size_t table_size(detail::weak_table& table) {
  const Locked guard(lock);
  return table.size;
}

void clear_references(const Slot& slot) { retire(slot, false); }
void forget_references(const Slot& slot) { retire(slot, true); }

void move_references(const Slot& from, const Slot& to) {
  if (handle_of(from) == nullptr) return;
  const Locked guard(lock);
  Handle* handle = std::exchange(entry_for(from), nullptr);
  handle->target = to.address;
  make_noted(to.block);
  entry_for(to) = handle;
  if (handle->attachments != nullptr) set_descriptor_flag(to.block, BlockDescriptor::kAttached, true);
}

bool take_actions_waiting() {
  const Locked guard(lock);
  return std::exchange(actions_waiting, false);
}

void for_each_attached(const Slot& slot, FunctionRef<void(Address)> visit) {
  // The class's lock keeps the block, which a concurrent free may empty, from losing its handles.
  SlotClass* slot_class = heap.blocks[slot.block].slot_class.load(std::memory_order_acquire);
  if (slot_class == nullptr) return;
  const Locked class_guard(*slot_class->lock);
  if (heap.blocks[slot.block].slot_class != slot_class || slot.index >= slot_class->slots_per_block ||
      handle_of(slot) == nullptr)
    return;
  const Locked guard(lock);
  const Handle* handle = handle_of(slot);
  for (const Attachment* entry = handle != nullptr ? handle->attachments : nullptr; entry != nullptr;
       entry = entry->next) {
    if (entry->table != nullptr) visit(resolve(entry->value));
  }
}

void for_each_remembered_value(FunctionRef<void(Address)> visit) {
  std::size_t kept = 0;
  for (Attachment* entry : young_values) {
    entry->remembered = entry->table != nullptr && is_young(resolve(entry->value));
    if (!entry->remembered) continue;
    young_values[kept++] = entry;
    if (!is_young(entry->handle->target)) visit(resolve(entry->value));
  }
  young_values.resize(kept);
}

void set_reference_barrier(ReferenceBarrier wanted) {
  const Locked guard(lock);
  barrier = wanted;
  if (wanted == ReferenceBarrier::none) barrier_roots.reset();
}

void take_barrier_roots(FunctionRef<void(Range)> visit) {
  platform::ScopedVector<Address> taken;
  {
    const Locked guard(lock);
    for (const detail::weak_handle held : barrier_roots) taken.push_back(resolve(held));
    barrier_roots.clear();
  }
  visit(Range::sized(Address::of(taken.begin()), taken.span().size_bytes()));
}

void lock_references_for_fork() { lock.lock(); }
void unlock_references_after_fork() { lock.unlock(); }

}  // namespace gleaner::runtime
