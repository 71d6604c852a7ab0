// The entry points for allocation and references behind include/gleaner.

#include "entry/finalizers.hpp"
#include "entry/foreign_heap.hpp"
#include "platform/x86_64/stale_words.hpp"
#include "runtime/allocation/explicit_blocks.hpp"
#include "runtime/heap/blacklist.hpp"
#include "runtime/references/destructors.hpp"
#include "runtime/references/references.hpp"

namespace gleaner::detail {

using runtime::heap;
using runtime::NoStop;
using runtime::Slot;

namespace {

/// What a handle costs the pause that retires it, in bytes of allocation.
constexpr Bytes kReferenceWeight = 128;

/// Makes young collections come sooner when references are being made, so that each has a bounded number to clear.
/// The caller is in a NoStop.
void count_reference() {
  constexpr unsigned kBatch = 16;  // The counter is shared, so threads seldom write it.
  static constinit thread_local unsigned made = 0;
  if (++made % kBatch == 0) runtime::ledger.extra_weight += kBatch * kReferenceWeight;
}

[[gnu::noinline]] void* allocate_slowly(type_info* type, std::size_t bytes, std::size_t cursor) {
  // Each failed take counts up, and must not come round to look like a run. This comes before any NoStop, which may
  // change the table.
  if (static_cast<std::int64_t>(__atomic_load_n(&gleaner_cursors[cursor], __ATOMIC_RELAXED)) > 0) {
    __atomic_store_n(&gleaner_cursors[cursor], 0, __ATOMIC_RELAXED);
  }
  entry::watch_foreign_heap();
  if (const Address slot = runtime::allocate_from_buffer(cursor)) return slot.as();
  return gleaner_allocate_aligned(type, type->slot_size != 0 ? type->slot_size : bytes, type->alignment);
}

/// Takes the pause or the signal that came during the fast path. This frame holds the slot meanwhile.
[[gnu::noinline]] void* attend_with(Address slot, type_info* type, std::size_t bytes, std::size_t cursor) {
  { const NoStop no_stop; }
  return slot ? slot.as() : allocate_slowly(type, bytes, cursor);
}

}  // namespace

extern "C" {

void* gleaner_allocate(type_info* type, std::size_t bytes, std::size_t cursor) noexcept {
  if (!runtime::try_enter_no_stop()) return allocate_slowly(type, bytes, cursor);
  const Address slot = runtime::take_ready_run(cursor);
  if (!runtime::leave_no_stop()) return attend_with(slot, type, bytes, cursor);
  return slot ? slot.as() : allocate_slowly(type, bytes, cursor);
}

void* gleaner_allocate_aligned(type_info* type, std::size_t bytes, std::size_t alignment) noexcept {
  runtime::ensure_started();
  const runtime::Type* registered = runtime::type_of(*type);
  void* object = registered != nullptr ? runtime::allocate_collected(*registered, bytes, alignment).as() : nullptr;
  // Only small objects come here seldom enough, and it is they that form long chains.
  constexpr Bytes kLargestWipedFor = 512;
  if (bytes <= kLargestWipedFor && alignment <= smallest_slot) platform::wipe_stale_words();
  return object;
}

void* gleaner_allocate_uncollectable(std::size_t bytes, std::size_t alignment) noexcept {
  return runtime::allocate_explicit(runtime::Kind::uncollectable, bytes, alignment, true).as();
}

void* gleaner_slot_end(const void* object) noexcept { return heap.find(Address::of(object)).range().end.as(); }

void gleaner_arm(const volatile void* object, trailer armed) noexcept {
  heap.find(Address::of(object)).trailer() = armed;
}

void gleaner_adopt(const void* base) noexcept {
  const Slot slot = heap.find(Address::of(base));
  if (!slot.in_use() || !runtime::type_of(slot).has(self_arming)) return;
  // Bases are constructed before members. A member of an earlier base may come first, but never lies at the start.
  if (slot.trailer() == 0 || slot.address == Address::of(base)) slot.trailer() = Address::of(base) - slot.address + 1;
}

void gleaner_delete(const volatile void* object) noexcept {
  if (object == nullptr) return;
  const Slot slot = heap.find(Address::of(object));
  if (!slot.in_use() || runtime::type_of(slot).is_explicit()) {
    return platform::warn("gc_delete(%p): not a collected object, or deleted already; ignored",
                          Address::of(object).as());
  }
  entry::cancel_finalizer(slot);
  if (runtime::destroy_once(slot)) runtime::free_by_hand(slot.address, "gc_delete");
}

bool gleaner_on_heap(const volatile void* pointer) noexcept { return heap.find(Address::of(pointer)).in_use(); }

void gleaner_when_reclaimed(const volatile void* target, action* then) noexcept {
  runtime::expect_destructors();
  const NoStop no_stop;
  count_reference();
  runtime::add_action(heap.find(Address::of(target)), then);
}

weak_table* gleaner_table_create() noexcept {
  const NoStop no_stop;
  return runtime::create_table();
}

void gleaner_table_clear(weak_table* table) noexcept {
  const NoStop no_stop;
  runtime::clear_table(*table);
}

void gleaner_table_destroy(weak_table* table) noexcept {
  const NoStop no_stop;
  runtime::destroy_table(table);
}

void gleaner_table_set(weak_table* table, const volatile void* key, const volatile void* value) noexcept {
  const NoStop no_stop;
  count_reference();
  runtime::table_set(*table, Address::of(key), Address::of(value));
}

void* gleaner_table_get(weak_table* table, const volatile void* key) noexcept {
  void* value = nullptr;
  gleaner_table_find(table, key, &value);
  return value;
}

bool gleaner_table_find(weak_table* table, const volatile void* key, void** value) noexcept {
  const NoStop no_stop;
  const std::optional<Address> found = runtime::table_find(*table, Address::of(key));
  if (found) *value = found->as();
  return found.has_value();
}

std::size_t gleaner_table_keys(weak_table* table, weak_handle* keys, std::size_t room) noexcept {
  const NoStop no_stop;
  return runtime::table_keys(*table, {keys, room});
}

bool gleaner_table_erase(weak_table* table, const volatile void* key) noexcept {
  const NoStop no_stop;
  return runtime::table_erase(*table, Address::of(key));
}

std::size_t gleaner_table_size(weak_table* table) noexcept {
  const NoStop no_stop;
  return runtime::table_size(*table);
}

}  // extern "C"
}  // namespace gleaner::detail

using namespace gleaner;

void gleaner_free(const volatile void* object) noexcept {
  if (object == nullptr) return;
  const runtime::Slot slot = runtime::heap.find(Address::of(object));
  // What is left of a destroyed `collected` is its base alone, which need not lie at the start.
  const bool destroyed =
      slot.in_use() && runtime::type_of(slot).destroy != nullptr && (slot.trailer() == 0 || slot.is_spent());
  const Address start = destroyed ? slot.address : Address::of(object);
  entry::free_with_finalizer(
      start, slot.in_use() && runtime::type_of(slot).has(detail::self_arming) ? "delete" : "gleaner_free");
}

gleaner_weak gleaner_weak_make(const volatile void* target) noexcept {
  const runtime::NoStop no_stop;
  detail::count_reference();
  return runtime::make_weak(Address::of(target));
}

void* gleaner_weak_get(gleaner_weak reference) noexcept {
  const runtime::NoStop no_stop;
  return runtime::read_weak(reference).as();
}
