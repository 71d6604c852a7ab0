#include "platform/foreign_malloc.hpp"

#include <malloc.h>

#include "platform/loaded_object.hpp"
#include "platform/machine.hpp"

namespace gleaner::platform {
namespace {

/// Each of these is null unless the object that defines malloc has it. They are written once, as the library loads.
struct UsageFunctions {
  std::size_t (*sanitizer)();
  int (*jemalloc)(const char*, void*, std::size_t*, void*, std::size_t);
  int (*tcmalloc)(const char*, std::size_t*);
  struct mallinfo2 (*glibc)();
};
constinit UsageFunctions ask{};

[[gnu::constructor]] void find_allocator() {
  bool found = false;
  LoadedObject::for_each([&](const LoadedObject& object) {
    if (found || object.function("malloc").empty()) return;
    found = true;
    object.look_up(ask.sanitizer, "__sanitizer_get_current_allocated_bytes");
    object.look_up(ask.jemalloc, "mallctl");
    object.look_up(ask.tcmalloc, "MallocExtension_GetNumericProperty");
    if (object.soname() == "libc.so.6") object.look_up(ask.glibc, "mallinfo2");
  });
}

std::optional<Bytes> ask_jemalloc() {
  // Its statistics stand still until the epoch is written.
  std::uint64_t epoch = 1;
  Bytes allocated = 0;
  std::size_t size = sizeof allocated;
  if (ask.jemalloc("epoch", nullptr, nullptr, &epoch, sizeof epoch) != 0 ||
      ask.jemalloc("stats.allocated", &allocated, &size, nullptr, 0) != 0) {
    return {};
  }
  return allocated;
}

}  // namespace

Bytes foreign_malloc_bytes() {
  if (ask.glibc != nullptr) {
    const struct mallinfo2 usage = ask.glibc();
    return usage.uordblks + usage.hblkhd;
  }
  if (ask.sanitizer != nullptr) return ask.sanitizer();
  if (ask.jemalloc != nullptr) {
    if (const std::optional<Bytes> allocated = ask_jemalloc()) return *allocated;
  }
  Bytes allocated = 0;
  if (ask.tcmalloc != nullptr && ask.tcmalloc("generic.current_allocated_bytes", &allocated) != 0) return allocated;
  return resident_bytes();
}

}  // namespace gleaner::platform
