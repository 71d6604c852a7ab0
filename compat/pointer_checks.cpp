// The checks of pointer arithmetic that a preprocessor may insert. Each reports through a function that the program may
// replace.

#include "compat/kinds.hpp"

extern "C" {
void (*GC_same_obj_print_proc)(void*, void*) = [](void*, void*) {
  gleaner::libgc::fail("GC_same_obj: the pointers are not in the same object");
};
void (*GC_is_valid_displacement_print_proc)(void*) = [](void*) {
  gleaner::libgc::fail("GC_is_valid_displacement: the pointer lies at an offset that was not registered");
};
void (*GC_is_visible_print_proc)(void*) = [](void*) {
  gleaner::libgc::fail("GC_is_visible: the collector does not look for a pointer at that address");
};
}

namespace gleaner::libgc {
namespace {

/// Only the check below reads these, since the marker accepts every interior pointer.
constinit std::array<std::atomic<bool>, kPageBytes> is_registered_displacement{true};

}  // namespace

/// Beyond a page, Boehm's collector accepts a pointer only if it accepts all interior ones.
GLEANER_EXPORT void GC_register_displacement(Bytes offset) {
  if (offset >= is_registered_displacement.size()) fail("GC_register_displacement: the offset must be below 4096");
  is_registered_displacement[offset] = true;
}
GLEANER_EXPORT_ALIAS("GC_register_displacement") void GC_debug_register_displacement(Bytes);

GLEANER_EXPORT void* GC_is_valid_displacement(void* pointer) {
  const Object object = abi::gleaner_libgc_find(pointer);
  const Bytes offset = Address::of(pointer) - object.start;
  const bool is_registered = offset < is_registered_displacement.size() && is_registered_displacement[offset];
  if (object && GC_all_interior_pointers == 0 && !is_registered) GC_is_valid_displacement_print_proc(pointer);
  return pointer;
}

GLEANER_EXPORT void* GC_same_obj(void* pointer, void* other) {
  const Object first = abi::gleaner_libgc_find(pointer), second = abi::gleaner_libgc_find(other);
  if ((first || second) && first.start != second.start) GC_same_obj_print_proc(pointer, other);
  return pointer;
}
GLEANER_EXPORT void* GC_pre_incr(char** pointer, std::ptrdiff_t step) {
  return *pointer = static_cast<char*>(GC_is_valid_displacement(GC_same_obj(*pointer + step, *pointer)));
}
GLEANER_EXPORT void* GC_post_incr(char** pointer, std::ptrdiff_t step) {
  return static_cast<char*>(GC_pre_incr(pointer, step)) - step;
}

/// As in a build of Boehm's collector with threads, this does not look at what a custom kind's descriptor selects.
GLEANER_EXPORT void* GC_is_visible(void* pointer) {
  const Object object = abi::gleaner_libgc_find(pointer);
  if (Address::of(pointer).value() % sizeof(Word) != 0 ||
      (object && layout_of(object.kind) == abi::Layout::pointer_free))
    GC_is_visible_print_proc(pointer);
  return pointer;
}
GLEANER_EXPORT void GC_debug_ptr_store_and_dirty(void* where, void* pointer) {
  *static_cast<void**>(GC_is_visible(where)) = GC_is_valid_displacement(pointer);
}

}  // namespace gleaner::libgc
