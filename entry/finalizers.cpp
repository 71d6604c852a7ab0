#include "entry/finalizers.hpp"

#include "gleaner/allocate.hpp"
#include "platform/library_pin.hpp"
#include "runtime/allocation/explicit_blocks.hpp"
#include "runtime/references/references.hpp"

namespace gleaner::entry {
namespace {

using runtime::heap;
using runtime::NoStop;
using runtime::Slot;
using Function = void(void* object, void* data);

/// Stands between a finalizer and data that is a malloc block. The collector puts off the destructor of a dead object
/// while a thread points into a malloc block that only it holds. That rule then applies to this, and not to the
/// finalizer, whose data the program often goes on using.
struct SharedData {
  void* block;

  ~SharedData() { keep_alive(block); }
};

struct Finalizer {
  Function* function;
  void* object;
  /// Only one of these two is set.
  void* data;
  SharedData* shared;

  ~Finalizer() { function(object, shared != nullptr ? shared->block : data); }
};

/// Like gc_new, but it gives null at the heap's limit.
template <class T, class... Members>
T* try_new(Members... members) {
  detail::type_info& type = detail::described<T, detail::shape::single>::type;
  const std::size_t cursor = detail::first_cursor(type);
  void* slot = nullptr;
  if (!detail::take_slot(cursor, type.slot_size, slot)) slot = detail::gleaner_allocate(&type, 0, cursor);
  if (slot == nullptr) return nullptr;
  T* made = new (slot) T{members...};
  detail::gleaner_arm(made, 1);
  return made;
}

Finalizer* make_finalizer(Function* function, void* object, void* data) {
  const Slot held = heap.find(Address::of(data));
  if (!held.in_use() || !runtime::type_of(held).is_explicit())
    return try_new<Finalizer>(function, object, data, nullptr);
  auto* shared = try_new<SharedData>(data);
  return shared != nullptr ? try_new<Finalizer>(function, object, nullptr, shared) : nullptr;
}

/// The weak map from the first address of each object to its finalizer.
class Finalizers {
 public:
  /// Removes the object's finalizer, if it has one, and gives it.
  Finalizer* take(const Slot& object) {
    detail::weak_table* table = table_.load(std::memory_order_acquire);
    if (table == nullptr) return nullptr;
    const NoStop no_stop;
    const std::optional<Address> found = runtime::table_find(*table, object.address);
    return found && runtime::table_erase(*table, object.address) ? found->as<Finalizer>() : nullptr;
  }

  void put(Address object, Finalizer* finalizer) {
    detail::weak_table* table = table_.load(std::memory_order_acquire);
    if (table == nullptr) {
      detail::weak_table* made = detail::gleaner_table_create();
      table_.compare_exchange_strong(table, made) ? void(table = made) : detail::gleaner_table_destroy(made);
    }
    detail::gleaner_table_set(table, object.as(), finalizer);
  }

  /// Keeps the library that holds `function` loaded. That is slow, so recent functions are remembered.
  void pin(Function* function) {
    const Address code(reinterpret_cast<Word>(function));
    runtime::Relaxed<Address>& known = pinned_[code.value() / 16 % pinned_.size()];
    if (Address(known) == code) return;
    platform::pin_library_of(code);
    known = code;
  }

 private:
  /// It is made at the first use. Its loads acquire the zeroed table.
  std::atomic<detail::weak_table*> table_{nullptr};
  std::array<runtime::Relaxed<Address>, 61> pinned_{};
};
constinit Finalizers finalizers;

}  // namespace

void cancel_finalizer(const Slot& object) {
  if (const Finalizer* finalizer = finalizers.take(object)) detail::gleaner_arm(finalizer, 0);
}

void free_with_finalizer(Address address, const char* call) {
  const Slot slot = runtime::heap.find(address);
  if (slot.in_use() && slot.address == address && !runtime::type_of(slot).is_explicit()) cancel_finalizer(slot);
  runtime::free_by_hand(address, call);
}

void move_finalizer(const Slot& from, Address to) {
  if (Finalizer* finalizer = finalizers.take(from)) {
    finalizer->object = to.as();
    finalizers.put(to, finalizer);
  }
}

}  // namespace gleaner::entry

void gleaner_set_finalizer(void* object, void (*function)(void*, void*), void* data) noexcept {
  using namespace gleaner;
  using namespace gleaner::entry;
  const Slot slot = heap.find(Address::of(object));
  if (!slot.in_use() || runtime::type_of(slot).is_explicit()) {
    return platform::warn("gleaner_set_finalizer(%p): not a collected object; ignored", object);
  }
  // The two would run in no particular order, so the finalizer might find the object destroyed.
  if (runtime::type_of(slot).destroy != nullptr)
    return platform::warn("gleaner_set_finalizer(%p): the object has a destructor; ignored", object);
  cancel_finalizer(slot);
  if (function == nullptr) return;
  finalizers.pin(function);
  Finalizer* finalizer = make_finalizer(function, object, data);
  if (finalizer == nullptr) return platform::warn("gleaner_set_finalizer(%p): the heap is full; ignored", object);
  finalizers.put(slot.address, finalizer);
  keep_alive(object);
}
