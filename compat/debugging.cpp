// What programs call when they are built with GC_DEBUG.
//
// A debug object starts where its slot does, so every other function takes it as it is. Guard bytes follow it, and the
// slot ends in a label that says where it was made. GC_gcollect and the debug forms of free and realloc check the
// guard.

#include <cstdio>
#include <span>
#include <string_view>

#include "compat/kinds.hpp"
#include "platform/message.hpp"

extern "C" {
gleaner::Bytes GC_debug_header_size = 0;
}

namespace gleaner::libgc {
namespace {

constexpr unsigned char kGuardByte = 0xa7;
constexpr Bytes kLeastGuard = 16, kMostGuard = 64;

struct Label {
  /// A copy of the end of the file's name, since its library may be unloaded.
  std::array<char, 28> file;
  int line;
  Bytes size;
  /// This is written last, with release, so that a checker on another thread sees a whole label.
  Word seal;
};

/// Once there is one, every new object is zeroed, so that none inherits a label.
bool any_debug_objects() { return connection.zeroes_everything; }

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
  std::fill(guard.begin(), guard.end(), kGuardByte);  // The overrun is reported only once.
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

void* allocate_labelled(Kind kind, Bytes bytes, const char* file, int line) {
  Bytes padded = 0;
  if (__builtin_add_overflow(bytes, kLeastGuard + sizeof(Label), &padded)) return GC_oom_fn(bytes);
  if (!any_debug_objects()) connection.zeroes_everything = true;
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

void print_object(Object object) {
  constexpr std::array<const char*, abi::kBuiltInKinds> kNames{"pointer-free", "scanned", "uncollectable",
                                                               "uncollectable and pointer-free"};
  std::array<char, 41> type{};  // Boehm's header promises the program 40 bytes.
  if (const auto describe = info_of(object.kind).describe) {
    describe(object.start.as(), type.data());
  } else if (number_of(object.kind) < kNames.size()) {
    std::strcpy(type.data(), kNames[number_of(object.kind)]);
  } else {
    std::snprintf(type.data(), type.size(), "kind %u", number_of(object.kind));
  }
  if (!is_labelled(object))
    return GC_err_printf("%p (sz=%zu, %s)\n", object.start.as(), Bytes{object.size}, type.data());
  const Label& label = label_of(object);
  GC_err_printf("%p (%s:%d, sz=%zu, %s)\n", object.start.as(), label.file.data(), label.line, label.size, type.data());
}

void check_debug_objects() {
  if (any_debug_objects()) for_each_object(check);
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

GLEANER_EXPORT void* GC_debug_generic_or_special_malloc(Bytes bytes, int kind, const char* file, int line) {
  return allocate_labelled(kind_numbered(kind), bytes, file, line);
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

}  // namespace gleaner::libgc
