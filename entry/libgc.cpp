// The entry points behind libgc/abi.hpp.

#include "collectors/control/driver.hpp"
#include "collectors/phases/workers.hpp"
#include "entry/foreign_heap.hpp"
#include "entry/libc.hpp"
#include "inspect/log.hpp"
#include "libgc/embedder.hpp"
#include "platform/frames.hpp"
#include "platform/x86_64/syscall.hpp"
#include "runtime/allocation/explicit_blocks.hpp"
#include "runtime/heap/sweep.hpp"
#include "runtime/references/early_release.hpp"
#include "runtime/threads/service_thread.hpp"

namespace gleaner::libgc::abi {
namespace {

/// A list of new objects ends once it holds this much.
constexpr Bytes kListBytes = 4_KiB;
/// A link takes about this much room in our tables, and so brings the next collection nearer.
constexpr Bytes kLinkWeight = 64;

[[gnu::tls_model("initial-exec")]] constinit thread_local Bytes freed_before_finalizer = 0;

void* allocate_object(Kind kind, Bytes bytes, Bytes alignment, std::size_t cursor) {
  if (kind == Kind::uncollectable) return detail::gleaner_allocate_uncollectable(bytes, alignment);
  Connection& connection = client.connection();
  detail::type_info* type = &connection.types[number_of(kind)];
  if (bytes >= detail::largest_slot && bytes <= kLargestRequest) {
    const auto large = [&](bool zeroed) {
      return allocate_large(type_of(*type)->classes.back(), round_up(bytes + 1, detail::smallest_slot), alignment,
                            zeroed);
    };
    if (kind == Kind::pointer_free && !connection.zeroes_everything) return large(false).as();
    // This zeroes the object inside the NoStop, so that no mark procedure sees what the memory held before.
    if (client.is_custom(kind)) return allocate_with_retry(bytes, [&] { return large(true); }).as();
  }
  return alignment <= detail::smallest_slot ? detail::gleaner_allocate(type, bytes, cursor)
                                            : detail::gleaner_allocate_aligned(type, bytes, alignment);
}

/// Links the slots that are left in the thread's run behind `last`, and gives their size in all.
Bytes append_run(const SlotClass& slot_class, Address& last) {
  std::uint64_t& cursor = gleaner_cursors[slot_class.id];
  if (static_cast<std::int64_t>(cursor) >= 0) return 0;
  // The run is taken in one instruction, since a signal handler that we do not wrap may allocate.
  const auto run = static_cast<std::int64_t>(__atomic_exchange_n(&cursor, 0, __ATOMIC_RELAXED));
  if (run >= 0) return 0;
  const Bytes step = slot_class.slot_size, size = static_cast<Bytes>(-(run >> 48)) * step;
  const Range slots = Range::sized(Address(static_cast<Word>(run) & kAddressMask), size);
  Address previous = last;
  for (Address slot = slots.begin; slot < slots.end; slot += step) std::exchange(previous, slot).store(slot.value());
  last = previous;
  return size;
}

/// The ledger's counter is atomic, so the weights of the tables' entries reach it a few dozen at a time. The caller
/// holds `tables_lock`.
void weigh_entry(Bytes weight) {
  static constinit Bytes unreported = 0;
  if ((unreported += weight) >= 4_KiB) gleaner_libgc_add_weight(std::exchange(unreported, 0));
}

/// The client knows only that the link lies outside its objects, its static data and the thread's stack.
bool lies_in_unscanned_memory(void** link) {
  const Slot holder = heap.find(Address::of(link));
  return (!holder || type_of(holder).kind == runtime::Kind::malloc) && !tables.roots.was_added(Address::of(link));
}

}  // namespace

extern "C" {

void gleaner_libgc_attach(Connection* connection, const Settings* settings, const char* log) noexcept {
  ensure_started();
  client.connect(*connection);
  collectors::change_options([&] {
    client.attach();
    become_embedder();
    client.request_settings(*settings);
    if (log == nullptr || collectors::is_logging()) return;
    std::strncpy(options.log.data(), log, options.log.size() - 1);
    collectors::start_log();
  });
}

void gleaner_libgc_configure(const Settings* settings) noexcept { client.request_settings(*settings); }

Usage gleaner_libgc_usage() noexcept {
  const unsigned workers = collectors::pause_workers();
  // The thread's share is only read. Adding it to the ledger would renew its credit, and so put off its checkpoint.
  const NoStop no_stop;
  const ThreadHeap& thread = *allocating_heap;
  return {block_pool::bytes_held(), ledger.used() + thread.unaccounted,
          ledger.allocated_bytes + static_cast<Bytes>(thread.granted - thread.credit), ledger.reclaimed_bytes, workers};
}

void gleaner_libgc_start_workers() noexcept { collectors::start_workers(); }

void gleaner_libgc_add_weight(Bytes bytes) noexcept {
  ledger.extra_weight += std::min(bytes, kLargestRequest);
  if (ledger.is_due(0)) client.ask_for_attention();
}

Kind gleaner_libgc_add_kind(Layout layout) noexcept { return client.add_kind(layout); }

void gleaner_libgc_disclaim_kind(Kind kind, bool marks_children) noexcept {
  const TablesLocked locked;
  tables.disposal.disclaim_kind(kind, marks_children);
}

void* gleaner_libgc_allocate(Kind kind, Bytes bytes, Bytes alignment, std::size_t cursor) noexcept {
  const Call call;
  void* object = allocate_object(kind, bytes, alignment, cursor);
  if (object == nullptr || kind == Kind::uncollectable) return object;
  if (kind == Kind::uncollectable_pointer_free) {
    const TablesLocked locked;
    tables.roots.keep(Address::of(object));
  } else if (client.connection().finds_leaks) {
    const TablesLocked locked;
    tables.disposal.watch_for_leak(Address::of(object));
  }
  return object;
}

void gleaner_libgc_extend_list(void* first, void** list) noexcept {
  const NoStop no_stop;
  Address last = Address::of(first);
  const SlotClass& slot_class = class_of(heap.block_at(last));
  for (Bytes taken = slot_class.slot_size; !slot_class.is_large();) {
    taken += append_run(slot_class, last);
    const Address next = taken < kListBytes ? allocate_from_buffer(slot_class.id) : Address{};
    if (!next) break;
    std::exchange(last, next).store(next.value());
    taken += slot_class.slot_size;
  }
  last.store(0);
  *list = first;
}

unsigned gleaner_libgc_allocate_uncollectables(Bytes bytes, Address* objects, unsigned count) noexcept {
  return allocate_uncollectables(bytes, {objects, count});
}

void* gleaner_libgc_allocate_without_collecting(Bytes bytes) noexcept {
  const NoStop no_stop;
  return allocate_object(Kind::pointer_free, bytes, 1, 0);
}

Object gleaner_libgc_find(const void* pointer) noexcept {
  const Slot slot = heap.find(Address::of(pointer));
  return is_allocated(slot) && slot.range().contains(Address::of(pointer)) ? client.describe(slot) : Object{};
}

bool gleaner_libgc_resize(void* object, Bytes bytes) noexcept {
  const Call call;
  const Slot slot = heap.find(Address::of(object));
  return slot.size > detail::largest_slot && resize_in_place(slot, bytes);
}

Object gleaner_libgc_release(void* object) noexcept {
  const Slot slot = heap.find(Address::of(object));
  const Object found = is_allocated(slot) && slot.address == Address::of(object) ? client.describe(slot) : Object{};
  if (!found) [[unlikely]] {
    platform::warn("double free or invalid GC_free(%p): no object from libgc.so.1 starts there; ignored", object);
    return {};
  }
  if (tables.finalizers.may_concern(slot) || tables.links.may_concern(slot) ||
      found.kind == Kind::uncollectable_pointer_free || client.connection().finds_leaks) [[unlikely]] {
    const TablesLocked locked;
    tables.finalizers.forget(slot);
    tables.links.forget(slot);
    tables.roots.forget(slot);
    tables.disposal.forget(slot);
  }
  // A concurrent marker's plain store may undo the free of a small object. The program's procedures then see it as they
  // see a slot that was never handed out, and no pause finds it half cleared.
  if ((client.is_custom(found.kind) || tables.disposal.disclaims(found.kind)) && slot.size <= detail::largest_slot)
      [[unlikely]] {
    const NoStop no_stop;
    std::memset(object, 0, slot.size);
  }
  return found;
}

void gleaner_libgc_for_each_object(void (*visit)(Object, void*), void* data) noexcept {
  for_each_block([&](BlockIndex block, const SlotClass& slot_class) {
    if (client.kind_of(&slot_class) == Kind::foreign) return;
    {
      const NoStop no_stop;
      sweep_if_needed(block);
    }
    const Slots slots = heap.slots_of(block);
    for (unsigned index = 0; index < slots.count; ++index) {
      // Other threads may be freeing these objects, so each is looked up afresh.
      const Object object = gleaner_libgc_find(slots[index].address.as());
      if (object && object.start == slots[index].address) visit(object, data);
    }
  });
}

Range gleaner_libgc_heap_range() noexcept { return heap.range(); }

bool gleaner_libgc_collect(bool give_back_memory) noexcept {
  const bool happened = collectors::collect_once("GC_gcollect");
  if (happened && give_back_memory) collectors::give_back_spare_memory();
  return happened;
}

bool gleaner_libgc_collect_a_little() noexcept {
  const Call call;
  account_and_check(0);
  return collectors::help_cycle();
}

void gleaner_libgc_catch_up() noexcept {
  if (gate.depth != 0) return;
  const Call call;
  if (ledger.is_due(0)) account_and_check(0);
  const auto is_allowed = [] { return static_cast<bool>(Permission(Embedder::Reason::heap_grew)); };
  if (take_idle_request() && is_allowed() && collectors::collect_once("idle")) collectors::give_back_spare_memory();
}

void gleaner_libgc_watch_malloc() noexcept {
  if (!entry::serves_malloc()) entry::collect_if_foreign_heap_has_grown();
}

int gleaner_libgc_call_alone(long number, long first, long second) noexcept {
  long result = 0;
  ServiceThread::without_any(true, [&] { result = platform::raw_syscall(number, first, second); });
  return static_cast<int>(entry::with_errno(result));
}

void gleaner_libgc_lock() noexcept { lock_allocation(); }
void gleaner_libgc_unlock() noexcept { leave_allocation_lock(); }
bool gleaner_libgc_holds_lock() noexcept { return holds_allocation_lock(); }
bool gleaner_libgc_may_suspend() noexcept { return gate.depth == 0 && !holds_allocation_lock(); }

void* gleaner_libgc_stack_pointer(int thread) noexcept {
  const auto found = std::ranges::find(stopped_threads(), thread, &StoppedThread::id);
  return found != stopped_threads().end() ? platform::stack_pointer(*found->context).as() : nullptr;
}

void gleaner_libgc_mark(Address target) noexcept { tables.tracing.mark(target); }
void gleaner_libgc_scan(Range range) noexcept { tables.tracing.scan(range); }
bool gleaner_libgc_is_marked(Object object) noexcept { return tables.tracing.is_marked(object); }
void gleaner_libgc_set_marked(Object object, bool marked) noexcept { tables.tracing.set_marked(object, marked); }

Finalizer gleaner_libgc_set_finalizer(void* object, Finalizer finalizer, Order order, Bytes weight) noexcept {
  const Object found = gleaner_libgc_find(object);
  if (!found || found.start != Address::of(object)) return {};
  const TablesLocked locked;
  const Finalizer previous = tables.finalizers.set(found.start, finalizer, order);
  if (previous.run == nullptr && finalizer.run != nullptr) weigh_entry(weight);
  return previous;
}

bool gleaner_libgc_take_finalization(Finalization* next) noexcept {
  const bool has_run_one = next->object != nullptr;
  // The last trace kept the malloc blocks that the previous finalizer has freed, and so took them for live.
  if (const Bytes freed = freed_by_this_thread - freed_before_finalizer; freed != 0 && has_run_one)
    early_release::count_as_gone(freed, client.connection().young_in_a_row != 0 ? Trace::young : Trace::whole);
  freed_before_finalizer = freed_by_this_thread;
  const TablesLocked locked;
  return tables.finalizers.take(*next);
}

bool gleaner_libgc_queue_all_finalizers() noexcept {
  const TablesLocked locked;
  return tables.finalizers.queue_all();
}

LinkResult gleaner_libgc_add_link(LinkKind kind, void** link, const void* target, bool unscanned) noexcept {
  // As far as links go, anything but the client's own objects lives forever.
  const Address object = gleaner_libgc_find(target) ? Address::of(target) : Address{};
  const TablesLocked locked;
  const LinkResult result =
      tables.links.add(kind, Address::of(link), object, unscanned && lies_in_unscanned_memory(link));
  if (result == LinkResult::done) weigh_entry(kLinkWeight);
  return result;
}

LinkResult gleaner_libgc_move_link(LinkKind kind, void** from, void** to, bool unscanned) noexcept {
  const TablesLocked locked;
  return tables.links.move(kind, Address::of(from), Address::of(to), unscanned && lies_in_unscanned_memory(to));
}

LinkResult gleaner_libgc_remove_link(LinkKind kind, void** link) noexcept {
  const TablesLocked locked;
  return tables.links.remove(kind, Address::of(link));
}

TableEntry gleaner_libgc_table_entry(Table table, std::size_t index) noexcept {
  const TablesLocked locked;
  return table == Table::finalizers ? tables.finalizers.at(index)
                                    : tables.links.at(static_cast<LinkKind>(table), index);
}

void gleaner_libgc_add_toggle(void* object, Toggle state) noexcept {
  const NoStop no_stop;
  tables.roots.add_toggle(Address::of(object), state);
}

void gleaner_libgc_add_roots(Range range) noexcept {
  const TablesLocked locked;
  tables.roots.add(range);
}

void gleaner_libgc_remove_roots(Range range) noexcept {
  const TablesLocked locked;
  tables.roots.remove(range);
}

void gleaner_libgc_exclude_roots(Range range) noexcept {
  const TablesLocked locked;
  tables.roots.exclude(range);
}

void gleaner_libgc_clear_exclusions() noexcept {
  const TablesLocked locked;
  tables.roots.clear_exclusions();
}

void gleaner_libgc_skip_roots(Range range) noexcept { tables.roots.skip(range); }

}  // extern "C"
}  // namespace gleaner::libgc::abi
