// Roots that the program adds, excludes or pushes. The runtime scans all private memory and all stacks unasked.

#include <link.h>

#include <span>

#include "compat/layer.hpp"
#include "platform/x86_64/context.hpp"

namespace gleaner::libgc {
namespace {

using RootProcedure = void (*)();
using RootFilter = int (*)(const char* library, void* start, Bytes size);

constinit std::atomic<RootFilter> root_filter{nullptr};
/// The allocation lock guards this.
constinit bool drops_pushes = false;

Range between(void* low, void* high) { return {Address::of(low), Address::of(high)}; }

/// Calls `visit(range, accepted)` for the writable data of the program and of each library. `accepted` is the verdict
/// of the program's filter.
template <class Visit>
void for_each_data_segment(Visit visit) {
  const auto visit_library = [](dl_phdr_info* library, std::size_t, void* each) {
    const RootFilter filter = root_filter;
    for (const Elf64_Phdr& header : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (header.p_type != PT_LOAD || (header.p_flags & PF_W) == 0) continue;
      const Range data = Range::sized(Address(library->dlpi_addr + header.p_vaddr), header.p_memsz);
      (*static_cast<Visit*>(each))(data,
                                   filter == nullptr || filter(library->dlpi_name, data.begin.as(), data.size()) != 0);
    }
    return 0;
  };
  dl_iterate_phdr(visit_library, &visit);
}

/// Boehm's own procedure pushes the threads' stacks, which the runtime has scanned by the time that this runs.
void push_nothing_more() {}

}  // namespace

bool has_root_procedure() { return GC_push_other_roots != push_nothing_more && GC_push_other_roots != nullptr; }

void push_roots() {
  if (const RootProcedure procedure = GC_push_other_roots) procedure();
  push_corrected_stacks();
}

void push_roots_in_vain() {
  drops_pushes = true;
  GC_push_other_roots();
  drops_pushes = false;
}

void filter_static_roots() {
  if (root_filter == nullptr) return;
  for_each_data_segment([](Range data, bool accepted) {
    if (!accepted) abi::gleaner_libgc_skip_roots(data);
  });
}

GLEANER_EXPORT void GC_add_roots(void* low, void* high) { abi::gleaner_libgc_add_roots(between(low, high)); }
GLEANER_EXPORT void GC_remove_roots(void* low, void* high) { abi::gleaner_libgc_remove_roots(between(low, high)); }
GLEANER_EXPORT void GC_clear_roots() { GC_remove_roots(nullptr, Address(~Word{0}).as()); }
GLEANER_EXPORT void GC_exclude_static_roots(void* low, void* high) {
  abi::gleaner_libgc_exclude_roots(between(low, high));
}
GLEANER_EXPORT void GC_clear_exclusion_table() { abi::gleaner_libgc_clear_exclusions(); }
GLEANER_EXPORT void GC_register_has_static_roots_callback(RootFilter filter) { root_filter = filter; }

/// Boehm calls a root temporary if it finds it anew for each collection, as it does the data of loaded objects.
GLEANER_EXPORT int GC_is_tmp_root(void* pointer) {
  bool found = false;
  for_each_data_segment([&](Range data, bool accepted) { found |= accepted && data.contains(Address::of(pointer)); });
  return found && GC_no_dls == 0 ? 1 : 0;
}

GLEANER_EXPORT void GC_set_push_other_roots(RootProcedure procedure) { GC_push_other_roots = procedure; }
GLEANER_EXPORT RootProcedure GC_get_push_other_roots() { return GC_push_other_roots; }

GLEANER_EXPORT void GC_push_all(void* low, void* high) {
  const AllocationLocked locked;
  if (!drops_pushes) abi::gleaner_libgc_scan(between(low, high));
}
/// The memory may change or go once this returns, even outside a collection, so its words are read at once.
GLEANER_EXPORT void GC_push_all_eager(void* low, void* high) {
  const AllocationLocked locked;
  if (drops_pushes || low == nullptr) return;
  for (Address at = Address::of(low).up(sizeof(Word)); at + sizeof(Word) <= Address::of(high); at += sizeof(Word))
    abi::gleaner_libgc_mark(Address(at.load()));
}
/// Nothing tracks the writes to such a range, so all of it counts as written.
GLEANER_EXPORT void GC_push_conditional(void* low, void* high, int /*all*/) { GC_push_all(low, high); }
/// The tables of finalizers and links are part of every collection's roots, so they have been pushed already.
GLEANER_EXPORT void GC_push_finalizer_structures() {}

GLEANER_EXPORT void* GC_clear_stack(void* result) {
  platform::clear_dead_stack<2_KiB>();
  return result;
}

}  // namespace gleaner::libgc

extern "C" {
void (*GC_push_other_roots)() = gleaner::libgc::push_nothing_more;
}
