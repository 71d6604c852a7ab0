#include "runtime/references/references.hpp"

#include "platform/sanitizers.hpp"
#include "runtime/heap/blocks.hpp"
#include "runtime/heap/sweep.hpp"
#include "runtime/references/destructors.hpp"
#include "runtime/references/records.hpp"

namespace gleaner::runtime {
namespace {

using platform::Locked;

/// Some of the handles, and their attachments. Its lock comes after the classes' locks, and a thread holds only one
/// shard's at a time. Every member function needs it.
class alignas(64) Shard {
 public:
  Handle& make_handle(Address target, unsigned own_index) {
    Handle& made = *handles_.take();
    made.target.store(target, std::memory_order_release);  // It follows the change of generation: see resolve().
    made.shard.store(static_cast<std::uint8_t>(own_index), std::memory_order_relaxed);
    made.attachments = nullptr;
    return made;
  }

  void recycle(Handle& handle) {
    // A handle whose generations are used up is never used again, or an old reference would see its new target.
    if (++handle.generation != std::numeric_limits<std::uint16_t>::max()) handles_.give(&handle);
  }

  Attachment& attach(Handle& handle, detail::weak_table* table, Bytes key_offset, detail::weak_handle value) {
    Attachment& added = *attachments_.take();
    Attachment* first = handle.attachments;
    Attachment*& place = first != nullptr ? first->next : handle.attachments;
    added = {.next = place,
             .previous = first,
             .bucket_next = nullptr,
             .table = table,
             .table_next = nullptr,
             .table_previous = nullptr,
             .handle = &handle,
             .key_offset = key_offset,
             .value = value,
             .remembered = added.remembered,
             .indexed = table != nullptr && first != nullptr};
    if (place != nullptr) place->previous = &added;
    place = &added;
    if (added.indexed) index_.add(added);
    if (table != nullptr) {
      detail::weak_table::Part& part = part_of(added);
      added.table_next = std::exchange(part.first, &added);
      if (added.table_next != nullptr) added.table_next->table_previous = &added;
      part.size.store(part.size.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    }
    return added;
  }

  void detach(Attachment& gone) {
    (gone.previous != nullptr ? gone.previous->next : gone.handle->attachments) = gone.next;
    if (gone.next != nullptr) gone.next->previous = gone.previous;
    if (gone.indexed) index_.remove(gone);
    if (gone.table != nullptr) {
      detail::weak_table::Part& part = part_of(gone);
      (gone.table_previous != nullptr ? gone.table_previous->table_next : part.first) = gone.table_next;
      if (gone.table_next != nullptr) gone.table_next->table_previous = gone.table_previous;
      part.size.store(part.size.load(std::memory_order_relaxed) - 1, std::memory_order_relaxed);
    }
    gone.table = nullptr;
    attachments_.give(&gone);
  }

  [[nodiscard]] Attachment* find(const detail::weak_table& table, const Handle* handle, Bytes key_offset) const {
    Attachment* first = handle != nullptr ? handle->attachments : nullptr;
    if (first == nullptr || (first->table == &table && first->key_offset == key_offset)) return first;
    return first->next != nullptr ? index_.find(&table, handle, key_offset) : nullptr;
  }

  platform::Lock lock;
  /// The entries whose values may be young.
  platform::OwnVector<Attachment*> young_values;
  /// What the barrier has recorded. They are handles, since a young collection may move the objects before the
  /// concurrent trace takes them.
  platform::OwnVector<detail::weak_handle> barrier_roots;

 private:
  static detail::weak_table::Part& part_of(const Attachment& entry) {
    return entry.table->parts[entry.handle->shard.load(std::memory_order_relaxed)];
  }

  Recycler<Handle> handles_;
  Recycler<Attachment> attachments_;
  EntryIndex index_;
};

struct References {
  std::array<Shard, kReferenceShards> shards;
  /// It is raised only in pauses. Whoever records a root reads it under a shard's lock.
  Relaxed<ReferenceBarrier> barrier = ReferenceBarrier::none;
  Relaxed<bool> actions_waiting = false;
};
constinit References references;

/// The shard that makes the handles of a block's objects, and the block's list of them.
unsigned home_of(const Slot& slot) { return slot.block % kReferenceShards; }

Handle* handle_of(const Slot& slot) {
  // These acquire the zeroed list, and the handle's fields, from the thread that made them.
  Handle** all = __atomic_load_n(&heap.blocks[slot.block].handles, __ATOMIC_ACQUIRE);
  return all != nullptr ? __atomic_load_n(&all[slot.index], __ATOMIC_ACQUIRE) : nullptr;
}

/// A block's first handle needs the lock of its home shard.
void set_handle(const Slot& slot, Handle* handle) {
  Handle**& list = heap.blocks[slot.block].handles;
  Handle** all = __atomic_load_n(&list, __ATOMIC_ACQUIRE);
  if (all == nullptr) {
    all = static_cast<Handle**>(platform::own_allocate(class_of(slot.block).slots_per_block * sizeof(void*)));
    __atomic_store_n(&list, all, __ATOMIC_RELEASE);
  }
  __atomic_store_n(&all[slot.index], handle, __ATOMIC_RELEASE);
}

/// Holds the lock under which an object's handle stays as it is: that of the handle's shard, or of the home shard if
/// the object has none.
class LockedHandle {
 public:
  explicit LockedHandle(const Slot& slot) : slot_(slot) {
    // The handle may be made or retired before the lock is ours.
    for (;; shard().lock.unlock()) {
      handle_ = handle_of(slot);
      index_ = handle_ != nullptr ? handle_->shard.load(std::memory_order_relaxed) : home_of(slot);
      shard().lock.lock();
      if (handle_of(slot) == handle_) break;
    }
  }
  ~LockedHandle() { shard().lock.unlock(); }
  LockedHandle(const LockedHandle&) = delete;
  LockedHandle& operator=(const LockedHandle&) = delete;

  [[nodiscard]] Shard& shard() const { return references.shards[index_]; }
  [[nodiscard]] Handle* get() const { return handle_; }
  /// A new handle of the same shard, which the object does not have yet.
  [[nodiscard]] Handle& make_another() const { return shard().make_handle(slot_.address, index_); }
  Handle& ensure() {
    if (handle_ == nullptr) set_handle(slot_, handle_ = &make_another());
    return *handle_;
  }
  [[nodiscard]] Attachment* find(const detail::weak_table& table, Address key) const {
    return shard().find(table, handle_, key - slot_.address);
  }

 private:
  const Slot& slot_;
  Handle* handle_ = nullptr;
  unsigned index_ = 0;
};

detail::weak_handle name_of(const Handle& handle, Bytes offset) {
  return {Address::of(&handle).value() | Word{handle.generation.load(std::memory_order_relaxed)} << 48, offset};
}

/// The target as of the last sweep of its block, or null.
Address resolve(detail::weak_handle weak) {
  if (weak.entry == 0) return Address(weak.offset);
  const Handle& handle = *Address(weak.entry & kAddressMask).as<Handle>();
  // The order matters: a target that was stored for a later use of the handle comes with a later generation.
  const Address target = handle.target.load(std::memory_order_acquire);
  return handle.generation.load(std::memory_order_acquire) == weak.entry >> 48 ? target + weak.offset : Address();
}

/// A second reader may pass before the first has recorded the object. The first is in a NoStop, so no cycle ends then.
bool must_record_read(const Slot& slot) {
  const ReferenceBarrier barrier = references.barrier;
  if (barrier == ReferenceBarrier::first_reads)
    return slot_state::flip_if(*slot.state, unreached_by(Trace::whole), slot_state::kWhite, true);
  return barrier == ReferenceBarrier::values_and_reads &&
         unreached_by(Trace::whole).matches(slot_state::load(slot.state));
}

bool is_young(Address object) {
  const Slot slot = heap.find(object);
  return slot && slot_state::kIsYoung.matches(slot_state::load(slot.state));
}

void retire(const Slot& slot, bool gone) {
  if (handle_of(slot) == nullptr) return;
  const LockedHandle locked(slot);
  if (locked.get() == nullptr) return;
  Handle* successor = nullptr;  // It holds the actions of an object that is only doomed.
  while (Attachment* first = locked.get()->attachments) {
    if (first->table == nullptr && gone) {
      queue_action(resolve(first->value).as<detail::action>());
    } else if (first->table == nullptr) {
      if (successor == nullptr) successor = &locked.make_another();
      locked.shard().attach(*successor, nullptr, 0, first->value);
      references.actions_waiting = true;
    }
    locked.shard().detach(*first);
  }
  set_handle(slot, successor);
  locked.shard().recycle(*locked.get());
}

/// Passes each shard's part of the table, under that shard's lock.
template <class Visit>
void for_each_part(detail::weak_table& table, Visit visit) {
  for (unsigned index = 0; index < kReferenceShards; ++index) {
    const Locked guard(references.shards[index].lock);
    visit(references.shards[index], table.parts[index]);
  }
}

}  // namespace

detail::weak_handle make_weak(Address target) {
  if (!heap.contains(target)) return {0, target.value()};
  const Slot slot = prepare_for_notes(target);
  if (!slot) return {};
  // The caller holds the object, so a handle that it has stays.
  const Handle* handle = handle_of(slot);
  return name_of(handle != nullptr ? *handle : LockedHandle(slot).ensure(), target - slot.address);
}

Address read_weak(detail::weak_handle weak) {
  const Address target = resolve(weak);
  const Slot slot = heap.find(target);
  if (slot) sweep_if_needed(slot.block);
  if (!resolve(weak)) return {};
  if (slot && must_record_read(slot)) {
    Shard& shard = references.shards[home_of(slot)];
    const Locked guard(shard.lock);
    // It records the address, since the program may delete the object after it has taken a pointer out of it. Nothing
    // moves while this barrier is up.
    if (references.barrier != ReferenceBarrier::none) shard.barrier_roots.push_back({0, target.value()});
  }
  return target;
}

void add_action(const Slot& target, detail::action* action) {
  prepare_for_notes(target.address);
  LockedHandle locked(target);
  locked.shard().attach(locked.ensure(), nullptr, 0, {0, Address::of(action).value()});
}

detail::weak_table* create_table() { return platform::own_new<detail::weak_table>(); }

void clear_table(detail::weak_table& table) {
  for_each_part(table, [](Shard& shard, const detail::weak_table::Part& part) {
    while (part.first != nullptr) shard.detach(*part.first);
  });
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
  LockedHandle locked(slot);
  Shard& shard = locked.shard();
  Attachment* entry = locked.find(table, key);
  if (entry == nullptr) entry = &shard.attach(locked.ensure(), &table, key - slot.address, {});
  entry->value = held;
  if (is_young(value) && !std::exchange(entry->remembered, true)) shard.young_values.push_back(entry);
  if (const ReferenceBarrier barrier = references.barrier;
      barrier != ReferenceBarrier::none && barrier != ReferenceBarrier::first_reads)
    shard.barrier_roots.push_back(held);
}

std::optional<Address> table_find(detail::weak_table& table, Address key) {
  const Slot slot = heap.find(key);
  if (!slot) return {};
  sweep_if_needed(slot.block);
  std::optional<Address> value;
  if (handle_of(slot) != nullptr) {
    const LockedHandle locked(slot);
    if (const Attachment* entry = locked.find(table, key)) value = resolve(entry->value);
  }
  platform::sanitizers::receive(&table);
  return value;
}

bool table_erase(detail::weak_table& table, Address key) {
  const Slot slot = heap.find(key);
  if (!slot) return false;
  const LockedHandle locked(slot);
  Attachment* entry = locked.find(table, key);
  if (entry != nullptr) locked.shard().detach(*entry);
  return entry != nullptr;
}

std::size_t table_size(detail::weak_table& table) {
  std::size_t size = 0;
  for (const detail::weak_table::Part& part : table.parts) size += part.size.load(std::memory_order_relaxed);
  return size;
}

std::size_t table_keys(detail::weak_table& table, std::span<detail::weak_handle> keys) {
  std::size_t count = 0;
  for_each_part(table, [&](Shard& /*shard*/, const detail::weak_table::Part& part) {
    for (const Attachment* entry = part.first; entry != nullptr; entry = entry->table_next, ++count) {
      if (count < keys.size()) keys[count] = name_of(*entry->handle, entry->key_offset);
    }
  });
  return count;
}

void clear_references(const Slot& slot) { retire(slot, false); }
void forget_references(const Slot& slot) { retire(slot, true); }

void move_references(const Slot& from, const Slot& to) {
  Handle* handle = handle_of(from);
  if (handle == nullptr) return;
  // Only this worker touches the handle, but others may be moving objects into the same block.
  const Locked guard(references.shards[home_of(to)].lock);
  set_handle(from, nullptr);
  handle->target = to.address;
  make_noted(to.block);
  set_handle(to, handle);
  if (handle->attachments != nullptr) set_descriptor_flag(to.block, BlockDescriptor::kAttached, true);
}

bool take_actions_waiting() { return references.actions_waiting.exchange(false); }

void for_each_attached(const Slot& slot, FunctionRef<void(Address)> visit) {
  SlotClass* slot_class = heap.blocks[slot.block].slot_class.load(std::memory_order_acquire);
  if (slot_class == nullptr || slot.index >= slot_class->slots_per_block) return;
  // No free releases a block of small collected objects while it is being marked, so its list may be read at once. Most
  // objects there have no handle.
  if (!slot_class->type->is_explicit() && !slot_class->is_large() && handle_of(slot) == nullptr) return;
  // The class's lock keeps any other block, which a concurrent free may empty, from losing its list.
  const Locked class_guard(*slot_class->lock);
  if (heap.blocks[slot.block].slot_class != slot_class || handle_of(slot) == nullptr) return;
  const LockedHandle locked(slot);
  if (locked.get() == nullptr) return;
  for (const Attachment* entry = locked.get()->attachments; entry != nullptr; entry = entry->next) {
    if (entry->table != nullptr) visit(resolve(entry->value));
  }
}

void for_each_remembered_value(FunctionRef<void(Address)> visit) {
  for (Shard& shard : references.shards) {
    std::size_t kept = 0;
    for (Attachment* entry : shard.young_values) {
      entry->remembered = entry->table != nullptr && is_young(resolve(entry->value));
      if (!entry->remembered) continue;
      shard.young_values[kept++] = entry;
      if (!is_young(entry->handle->target)) visit(resolve(entry->value));
    }
    shard.young_values.resize(kept);
  }
}

void set_reference_barrier(ReferenceBarrier wanted) {
  references.barrier = wanted;
  if (wanted != ReferenceBarrier::none) return;
  // A thread that takes a lock after this sees the barrier down, so nothing is left behind.
  for (Shard& shard : references.shards) {
    const Locked guard(shard.lock);
    shard.barrier_roots.reset();
  }
}

void take_barrier_roots(FunctionRef<void(Range)> visit) {
  platform::ScopedVector<Address> taken;
  for (Shard& shard : references.shards) {
    const Locked guard(shard.lock);
    for (const detail::weak_handle held : shard.barrier_roots) taken.push_back(resolve(held));
    shard.barrier_roots.clear();
  }
  visit(Range::sized(Address::of(taken.begin()), taken.span().size_bytes()));
}

void lock_references_for_fork() {
  for (Shard& shard : references.shards) shard.lock.lock();
}

void unlock_references_after_fork() {
  for (Shard& shard : references.shards) shard.lock.unlock();
}

}  // namespace gleaner::runtime
