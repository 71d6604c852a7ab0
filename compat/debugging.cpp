// What programs call when they are built with GC_DEBUG.
//
// A debug object starts where its slot does, so every other function takes it as it is. Guard bytes follow it, and the
// slot ends in a label that says where it was made. GC_gcollect and the debug forms of free and realloc check the
// guard.

#include <span>
#include <string_view>

#include "compat/layer.hpp"
#include "platform/message.hpp"

namespace gleaner::libgc {
namespace {

constexpr unsigned char kGuardByte = 0xa7;
constexpr Bytes kLeastGuard = 16, kMostGuard = 64;

struct Label {
  /// A copy of the end of the file's name, since its library may be unloaded.
  std::array<char, 28> file;
  int line;
  Bytes size;
  /// Written last, with release.
  Word seal;
};

/// From the first on, no object may inherit a label.
bool any_debug_objects() { return runtime_link.zeroes_everything; }

Word seal_for(Object object) { return object.start.value() ^ 0xdeb6'0000'0000'0000; }
Label& label_of(Object object) { return *(object.start + object.size - sizeof(Label)).as<Label>(); }

bool is_labelled(Object object) {
  return object && object.size >= sizeof(Label) + kLeastGuard &&
         __atomic_load_n(&label_of(object).seal, __ATOMIC_ACQUIRE) == seal_for(object) &&
         label_of(object).size <= object.size - sizeof(Label) - kLeastGuard;
}

std::span<unsigned char> guard_of(Object object) {
  const Bytes size = label_of(object).size;
  return {(object.start + size).as<unsigned char>(), std::min(object.size - sizeof(Label) - size, kMostGuard)};
}

void check(Object object) {
  if (!is_labelled(object)) return;
  const Label label = label_of(object);
  const auto guard = guard_of(object);
  const bool intact = std::all_of(guard.begin(), guard.end(), [](unsigned char byte) { return byte == kGuardByte; });
  // Another thread may have freed it meanwhile.
  if (intact || !is_labelled(object) || label_of(object).size != label.size) return;
  platform::warn("the program wrote past the end of the %zu bytes at %p, allocated at %s:%d", label.size,
                 object.start.as(), label.file.data(), label.line);
  std::fill(guard.begin(), guard.end(), kGuardByte);  // So that it is reported once.
}

void* allocate_labelled(Kind kind, Bytes bytes, const char* file, int line) {
  Bytes padded = 0;
  if (__builtin_add_overflow(bytes, kLeastGuard + sizeof(Label), &padded)) return GC_oom_fn(bytes);
  if (!any_debug_objects()) runtime_link.zeroes_everything = true;
  void* memory = allocate(kind, padded);
  const Object object = abi::gleaner_libgc_find(memory);
  if (!object || object.size < padded) return memory;
  Label& label = label_of(object) = {{}, line, bytes, 0};
  const std::string_view name = file != nullptr ? file : "?";
  const Bytes kept = std::min(name.size(), label.file.size() - 1);
  std::copy(name.end() - kept, name.end(), label.file.begin());
  const auto guard = guard_of(object);
  std::fill(guard.begin(), guard.end(), kGuardByte);
  __atomic_store_n(&label.seal, seal_for(object), __ATOMIC_RELEASE);
  return memory;
}

void release_labelled(void* pointer) {
  if (const Object object = abi::gleaner_libgc_find(pointer); is_labelled(object)) {
    check(object);
    __atomic_store_n(&label_of(object).seal, 0, __ATOMIC_RELEASE);
  }
  release(pointer);
}

char* duplicate_labelled(const char* text, Bytes length, const char* file, int line) {
  auto* copy = static_cast<char*>(allocate_labelled(Kind::pointer_free, length + 1, file, line));
  if (copy == nullptr) return nullptr;
  copy[length] = '\0';
  return static_cast<char*>(std::memcpy(copy, text, length));
}

}  // namespace

void check_debug_objects() {
  if (any_debug_objects()) abi::gleaner_libgc_for_each_object(check);
}

#define GLEANER_DEBUG_FORM(suffix, kind)                                                  \
  GLEANER_EXPORT void* GC_debug_malloc##suffix(Bytes bytes, const char* file, int line) { \
    return allocate_labelled(kind, bytes, file, line);                                    \
  }

GLEANER_DEBUG_FORM(, Kind::scanned)
GLEANER_DEBUG_FORM(_ignore_off_page, Kind::scanned)
GLEANER_DEBUG_FORM(_stubborn, Kind::scanned)
GLEANER_DEBUG_FORM(_atomic, Kind::pointer_free)
GLEANER_DEBUG_FORM(_atomic_ignore_off_page, Kind::pointer_free)
GLEANER_DEBUG_FORM(_uncollectable, Kind::uncollectable)
GLEANER_DEBUG_FORM(_atomic_uncollectable, Kind::uncollectable_pointer_free)

#undef GLEANER_DEBUG_FORM

GLEANER_EXPORT char* GC_debug_strdup(const char* text, const char* file, int line) {
  return text != nullptr ? duplicate_labelled(text, std::strlen(text), file, line) : nullptr;
}
GLEANER_EXPORT char* GC_debug_strndup(const char* text, Bytes most, const char* file, int line) {
  return duplicate_labelled(text, strnlen(text, most), file, line);
}

GLEANER_EXPORT void GC_debug_free(void* object) { release_labelled(object); }

GLEANER_EXPORT void* GC_debug_realloc(void* old, Bytes bytes, const char* file, int line) {
  if (old == nullptr) return allocate_labelled(Kind::scanned, bytes, file, line);
  const Object object = abi::gleaner_libgc_find(old);
  if (!object || object.start != Address::of(old)) fail("GC_debug_realloc: no object from libgc.so.1 starts there");
  void* moved = nullptr;
  if (bytes != 0) {
    moved = allocate_labelled(object.kind, bytes, file, line);
    if (moved == nullptr) return nullptr;
    std::memcpy(moved, old, std::min(bytes, is_labelled(object) ? label_of(object).size : Bytes{object.size}));
  }
  release_labelled(old);
  return moved;
}

GLEANER_EXPORT void* GC_debug_malloc_replacement(Bytes bytes) { return GC_debug_malloc(bytes, nullptr, 0); }
GLEANER_EXPORT void* GC_debug_realloc_replacement(void* old, Bytes bytes) {
  return GC_debug_realloc(old, bytes, nullptr, 0);
}
GLEANER_EXPORT Bytes GC_get_debug_header_size() { return 0; }

GLEANER_EXPORT void* GC_same_obj(void* pointer, void* other) {
  const Object first = abi::gleaner_libgc_find(pointer), second = abi::gleaner_libgc_find(other);
  if ((first || second) && first.start != second.start) fail("GC_same_obj: the pointers are not in the same object");
  return pointer;
}
GLEANER_EXPORT void* GC_pre_incr(char** pointer, std::ptrdiff_t step) {
  return *pointer = static_cast<char*>(GC_same_obj(*pointer + step, *pointer));
}
GLEANER_EXPORT void* GC_post_incr(char** pointer, std::ptrdiff_t step) {
  return static_cast<char*>(GC_pre_incr(pointer, step)) - step;
}

GLEANER_EXPORT void* GC_is_visible(void* pointer) {
  const Kind kind = abi::gleaner_libgc_find(pointer).kind;
  if (kind == Kind::pointer_free || kind == Kind::uncollectable_pointer_free)
    fail("GC_is_visible: the address is in a pointer-free object");
  return pointer;
}
/// Every displacement is valid.
GLEANER_EXPORT void* GC_is_valid_displacement(void* pointer) { return pointer; }
GLEANER_EXPORT void GC_debug_ptr_store_and_dirty(void* where, const void* pointer) {
  *static_cast<const void**>(GC_is_visible(where)) = pointer;
}

}  // namespace gleaner::libgc
