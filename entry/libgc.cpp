// The entry points behind libgc/abi.hpp.

#include "collectors/control/driver.hpp"
#include "collectors/phases/workers.hpp"
#include "entry/libc.hpp"
#include "inspect/log.hpp"
#include "libgc/embedder.hpp"
#include "libgc/tables.hpp"
#include "platform/x86_64/syscall.hpp"
#include "runtime/allocation/explicit_blocks.hpp"
#include "runtime/threads/service_thread.hpp"

namespace gleaner::libgc::abi {
namespace {

using runtime::heap;
using runtime::ledger;
using runtime::Slot;

class [[nodiscard]] TablesLocked {
  runtime::NoStop no_stop_;
  platform::Locked<platform::Lock> guard_{tables_lock};
};

Object describe(const Slot& slot) { return {slot.address, slot.size, kind_of(slot)}; }

Registry<LinkEntry>& links_of(LinkKind kind) { return links[static_cast<unsigned>(kind)]; }

void* allocate_kept(Bytes bytes, Bytes alignment) {
  void* object = detail::gleaner_allocate_aligned(&attached.load()->types[2], bytes, alignment);
  if (object == nullptr) return nullptr;
  const TablesLocked locked;
  kept.put({Address::of(object)});
  return object;
}

}  // namespace

extern "C" {

void gleaner_libgc_attach(Link* link, const Settings* settings, const char* log) noexcept {
  runtime::ensure_started();
  register_types(*link);
  collectors::change_options([&] {
    attach(*link);
    become_embedder();
    request_settings(*settings);
    if (log == nullptr || collectors::is_logging()) return;
    std::strncpy(runtime::options.log.data(), log, runtime::options.log.size() - 1);
    collectors::start_log();
  });
}

void gleaner_libgc_configure(const Settings* settings) noexcept { request_settings(*settings); }

Usage gleaner_libgc_usage() noexcept {
  {
    const runtime::NoStop no_stop;
    runtime::account(runtime::own_heap());
  }
  return {runtime::block_pool::bytes_held(),
          ledger.used(),
          ledger.allocated_bytes,
          ledger.reclaimed_bytes,
          collectors::pause_workers(),
          runtime::options.tracking};
}

void gleaner_libgc_start_workers() noexcept { collectors::start_workers(); }

void* gleaner_libgc_allocate(Kind kind, Bytes bytes, Bytes alignment, std::size_t cursor) noexcept {
  const Call call;
  if (kind == Kind::uncollectable) return detail::gleaner_allocate_uncollectable(bytes, alignment);
  if (kind == Kind::uncollectable_pointer_free) return allocate_kept(bytes, alignment);
  Link& link = *attached.load(std::memory_order_relaxed);
  detail::type_info* type = &link.types[static_cast<unsigned>(kind)];
  if (bytes >= detail::largest_slot && bytes <= runtime::kLargestRequest && kind == Kind::pointer_free &&
      !link.zeroes_everything) {
    return runtime::allocate_large(runtime::type_of(*type)->classes.back(), round_up(bytes + 1, detail::smallest_slot),
                                   alignment, false)
        .as();
  }
  return alignment <= detail::smallest_slot ? detail::gleaner_allocate(type, bytes, cursor)
                                            : detail::gleaner_allocate_aligned(type, bytes, alignment);
}

unsigned gleaner_libgc_allocate_uncollectables(Bytes bytes, Address* objects, unsigned count) noexcept {
  return runtime::allocate_uncollectables(bytes, {objects, count});
}

void* gleaner_libgc_allocate_without_collecting(Bytes bytes) noexcept {
  const runtime::NoStop no_stop;
  return gleaner_libgc_allocate(Kind::pointer_free, bytes, 1, 0);
}

Object gleaner_libgc_find(const void* pointer) noexcept {
  const Slot slot = heap.find(Address::of(pointer));
  return slot.in_use() && slot.range().contains(Address::of(pointer)) ? describe(slot) : Object{};
}

bool gleaner_libgc_resize(void* object, Bytes bytes) noexcept {
  const Call call;
  const Slot slot = heap.find(Address::of(object));
  return slot.size > detail::largest_slot && runtime::resize_in_place(slot, bytes);
}

Object gleaner_libgc_release(void* object) noexcept {
  const Slot slot = heap.find(Address::of(object));
  const Object found = slot.in_use() && slot.address == Address::of(object) ? describe(slot) : Object{};
  if (!found) [[unlikely]] {
    platform::warn("double free or invalid GC_free(%p): no object from libgc.so.1 starts there; ignored", object);
    return {};
  }
  if (may_have_entries(slot) || found.kind == Kind::uncollectable_pointer_free) [[unlikely]] {
    const TablesLocked locked;
    forget_entries(slot);
    kept.erase(slot.address);
  }
  return found;
}

void gleaner_libgc_for_each_object(void (*visit)(Object)) noexcept {
  collectors::with_quiet_heap([&] {
    runtime::for_each_block([&](runtime::BlockIndex block, const runtime::SlotClass&) {
      heap.slots_of(block).for_each_in_use([&](const Slot& slot) {
        if (const Object object = describe(slot)) visit(object);
      });
    });
  });
}

bool gleaner_libgc_collect(bool give_back_memory) noexcept {
  const bool happened = collectors::collect_once("GC_gcollect");
  if (happened && give_back_memory) collectors::give_back_spare_memory();
  return happened;
}

bool gleaner_libgc_collect_a_little() noexcept {
  const Call call;
  runtime::account_and_check(0);
  return collectors::help_cycle();
}

int gleaner_libgc_call_alone(long number, long first, long second) noexcept {
  long result = 0;
  runtime::ServiceThread::without_any(true, [&] { result = platform::raw_syscall(number, first, second); });
  return static_cast<int>(entry::with_errno(result));
}

void gleaner_libgc_leave_safe_region() noexcept { const runtime::NoStop no_stop; }

void gleaner_libgc_lock() noexcept { lock_allocation(); }
void gleaner_libgc_unlock() noexcept { unlock_allocation(); }
bool gleaner_libgc_holds_lock() noexcept { return holds_allocation_lock(); }

Finalizer gleaner_libgc_set_finalizer(void* object, Finalizer finalizer, Order order, Bytes weight) noexcept {
  const Address key = Address::of(object);
  const Object found = gleaner_libgc_find(object);
  if (!found || found.start != key) return {};
  const TablesLocked locked;
  const FinalizerEntry* entry = finalizers.find(key);
  const Finalizer previous = entry != nullptr ? entry->finalizer : Finalizer{};
  if (finalizer.run == nullptr) {
    finalizers.erase(key);
  } else {
    add_finalizer({key, finalizer, order});
    if (previous.run == nullptr) ledger.extra_weight += weight;
  }
  return previous;
}

bool gleaner_libgc_take_finalization(Finalization* next) noexcept {
  const TablesLocked locked;
  return take_finalization(*next);
}

bool gleaner_libgc_queue_all_finalizers() noexcept {
  const TablesLocked locked;
  const bool any = finalizers.size() != 0;
  finalizers.erase_if(runtime::Trace::whole, [](const FinalizerEntry& entry) {
    queue_finalization(entry);
    return true;
  });
  return any;
}

LinkResult gleaner_libgc_add_link(LinkKind kind, void** link, const void* target, bool unscanned) noexcept {
  // Anything but the guest's own objects lives for good, as far as links go.
  const Address object = gleaner_libgc_find(target) ? Address::of(target) : Address{};
  const TablesLocked locked;
  return add_link(kind, {Address::of(link), object, unscanned}) ? LinkResult::duplicate : LinkResult::done;
}

LinkResult gleaner_libgc_move_link(LinkKind kind, void** from, void** to, bool unscanned) noexcept {
  const TablesLocked locked;
  const LinkEntry* entry = links_of(kind).find(Address::of(from));
  if (entry == nullptr) return LinkResult::not_found;
  if (from == to) return LinkResult::done;
  if (links_of(kind).find(Address::of(to)) != nullptr) return LinkResult::duplicate;
  const Address target = entry->target;
  links_of(kind).erase(Address::of(from));
  add_link(kind, {Address::of(to), target, unscanned});
  return LinkResult::done;
}

LinkResult gleaner_libgc_remove_link(LinkKind kind, void** link) noexcept {
  const TablesLocked locked;
  return links_of(kind).erase(Address::of(link)) ? LinkResult::done : LinkResult::not_found;
}

void gleaner_libgc_add_roots(Range range) noexcept {
  const TablesLocked locked;
  add_roots(range);
}

void gleaner_libgc_remove_roots(Range range) noexcept {
  const TablesLocked locked;
  remove_roots(range);
}

void gleaner_libgc_exclude_roots(Range range) noexcept {
  const TablesLocked locked;
  exclude_roots(range);
}

void gleaner_libgc_clear_exclusions() noexcept {
  const TablesLocked locked;
  clear_exclusions();
}

}  // extern "C"
}  // namespace gleaner::libgc::abi
