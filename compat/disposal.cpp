// Disclaim procedures, the leak-finding mode and mark bits. libgc/disposal.hpp says how dead objects get here.

#include <cstdlib>
#include <span>

#include "compat/kinds.hpp"

extern "C" {
int GC_find_leak = 0;
}

namespace gleaner::libgc {
namespace {

/// Boehm's GC_finalizer_closure.
struct Closure {
  void (*run)(void* object, void* data);
  void* data;
};

/// The allocation lock guards these.
struct DisposalState {
  /// The objects of GC_finalized_malloc, whose first word points at their Closure.
  std::atomic<Kind> finalized_kind{Kind::foreign};
  /// The runtime has marked this object to keep it until now, but to its disclaim procedure it must look unmarked.
  Address being_disclaimed;
};
constinit DisposalState disposal;

int run_closure(void* object) {
  // A slot that a thread had reserved, and never handed out, holds null.
  if (const Closure* closure = *static_cast<Closure**>(object))
    closure->run(static_cast<Word*>(object) + 1, closure->data);
  return 0;
}

void free_dead(Address object) {
  if (abi::gleaner_libgc_release(object.as())) detail::gleaner_free(object.as());
}

void report_leaks(std::span<const Address> objects) {
  GC_err_printf("Found %zu leaked objects:\n", objects.size());
  for (const Address object : objects) print_object(abi::gleaner_libgc_find(object.as()));
  if (settings.aborts_on_leak) fail("the program has leaked objects, and GC_ABORT_ON_LEAK is set");
  for (const Address object : objects) free_dead(object);
}

void set_marked(const void* pointer, bool marked) {
  const AllocationLocked locked;
  const Object object = abi::gleaner_libgc_find(pointer);
  if (!object) return;
  if (marked && object.start == disposal.being_disclaimed) disposal.being_disclaimed = {};
  gleaner_libgc_set_marked(object, marked);
}

}  // namespace

void dispose(const Address* objects, std::size_t count) {
  if (connection.finds_leaks) return report_leaks({objects, count});
  for (const Address address : std::span(objects, count)) {
    // An earlier procedure may have freed it.
    const Object object = abi::gleaner_libgc_find(address.as());
    if (!object) continue;
    disposal.being_disclaimed = address;
    if (info_of(object.kind).disclaim(address.as()) == 0) free_dead(address);
  }
  disposal.being_disclaimed = {};
}

void start_finding_leaks() {
  if (connection.finds_leaks.exchange(true)) return;
  settings.has_no_free_lists = true;
  connection.inline_limit = 0;
  std::atexit(GC_gcollect);
}

GLEANER_EXPORT int GC_get_find_leak() { return GC_find_leak; }
GLEANER_EXPORT void GC_set_find_leak(int find) {
  GC_find_leak = find;
  if (find != 0 && is_started) start_finding_leaks();
  if (find == 0) connection.finds_leaks = false;
}

GLEANER_EXPORT void GC_register_disclaim_proc(int number, int (*disclaim)(void*), int marks_children) {
  ensure_started();
  const Kind kind = kind_numbered(number);
  if (connection.finds_leaks) return;
  if (disclaim == nullptr) fail("GC_register_disclaim_proc: the procedure is null");
  const AllocationLocked locked;
  info_of(kind).disclaim = disclaim;
  if (number_of(kind) < abi::kBuiltInKinds) settings.has_no_free_lists = true;
  gleaner_libgc_disclaim_kind(kind, marks_children != 0);
}

GLEANER_EXPORT void GC_init_finalized_malloc() {
  ensure_started();
  const AllocationLocked locked;
  if (disposal.finalized_kind != Kind::foreign) return;
  const Kind kind = add_kind({abi::Layout::scanned, 0, true});
  GC_register_disclaim_proc(static_cast<int>(kind), run_closure, 1);
  disposal.finalized_kind = kind;
}

GLEANER_EXPORT void* GC_finalized_malloc(Bytes bytes, const Closure* closure) {
  if (disposal.finalized_kind == Kind::foreign) GC_init_finalized_malloc();
  if (bytes > ~Bytes{0} - sizeof closure) return GC_oom_fn(bytes);
  auto* object = static_cast<const Closure**>(allocate(disposal.finalized_kind, bytes + sizeof closure));
  if (object == nullptr) return nullptr;
  *object = closure;
  return object + 1;
}

GLEANER_EXPORT int GC_is_marked(const void* pointer) {
  const AllocationLocked locked;
  const Object object = abi::gleaner_libgc_find(pointer);
  return object && object.start != disposal.being_disclaimed && gleaner_libgc_is_marked(object) ? 1 : 0;
}
GLEANER_EXPORT void GC_set_mark_bit(const void* object) { set_marked(object, true); }
GLEANER_EXPORT void GC_clear_mark_bit(const void* object) { set_marked(object, false); }

GLEANER_EXPORT void GC_enumerate_reachable_objects_inner(void (*visit)(void*, Bytes, void*), void* data) {
  for_each_object([&](Object object) {
    if (gleaner_libgc_is_marked(object)) visit(object.start.as(), object.size, data);
  });
}

}  // namespace gleaner::libgc
