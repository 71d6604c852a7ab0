#include "entry/plugins.hpp"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <string_view>

#include "entry/libc.hpp"
#include "platform/loaded_object.hpp"
#include "platform/message.hpp"
#include "platform/process_layout.hpp"
#include "platform/x86_64/wrapper_stubs.hpp"
#include "runtime/heap/heap_map.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::entry {
namespace {

// clang-format off
constexpr std::array kFamily{
    "malloc", "calloc", "realloc", "reallocarray", "free", "cfree", "free_sized", "free_aligned_sized", "memalign",
    "aligned_alloc", "valloc", "pvalloc", "posix_memalign", "malloc_usable_size", "malloc_trim", "mallinfo", "mallinfo2"};
// clang-format on

struct Redirection {
  platform::Lock lock;
  /// This is set under `lock` once libc's table is final. It is released and acquired, so that no dlopen binds to an
  /// older table.
  std::atomic<bool> is_final{false};
  /// These are the functions that libc's table held. Each is stored before the release store that changes its symbol.
  std::array<std::atomic<void*>, kFamily.size()> displaced{};
};
constinit Redirection redirection;

/// Another library's malloc may stand before ours and pass its calls on, so this asks for a block.
bool allocates_from_us() {
  void* volatile block = std::malloc(1);
  const bool is_ours = runtime::heap.contains(Address::of(block));
  std::free(block);
  return is_ours;
}

void redirect(const platform::LoadedObject& libc, const platform::LoadedObject& own) {
  for (std::size_t index = 0; index < kFamily.size(); ++index) {
    redirection.displaced[index] = libc.function(kFamily[index]).begin.as();
    const Address ours = own.function(kFamily[index]).begin;
    if (ours && !libc.redirect_export(kFamily[index], ours)) {
      return platform::warn("libc's symbol table cannot be written, so RTLD_DEEPBIND plug-ins get glibc's %s",
                            kFamily[index]);
    }
  }
}

}  // namespace

extern "C" [[gnu::used]] void gleaner_before_dlopen() {
  if (redirection.is_final.load(std::memory_order_acquire) || runtime::gate.depth != 0) return;
  const int saved_errno = errno;
  // An allocator between us and libc would find us as its own next one, and the two would call each other.
  const bool wanted = allocates_from_us() && platform::libc_range().contains(Address::of(dlsym(RTLD_NEXT, "free")));
  const auto libc = platform::LoadedObject::containing(platform::libc_range().begin);
  const auto own = platform::LoadedObject::containing(Address::of(&redirection));
  errno = saved_errno;
  const runtime::NoStop no_stop;
  const platform::Locked guard(redirection.lock);
  if (wanted && libc && own && !redirection.is_final.load(std::memory_order_relaxed)) redirect(*libc, *own);
  redirection.is_final.store(true, std::memory_order_release);
}

// These jump to libc, which searches the run path of the library that their return address lies in.
GLEANER_PRECEDED_STUB(dlopen, gleaner_before_dlopen)
GLEANER_PRECEDED_STUB(dlmopen, gleaner_before_dlopen)

void* next_allocation_function(const char* name) {
  void* found = dlsym(RTLD_NEXT, name);  // First, so that a changed symbol is never seen without its original.
  const auto* member = std::ranges::find(kFamily, std::string_view(name));
  void* original = member != kFamily.end()
                       ? redirection.displaced[static_cast<std::size_t>(member - kFamily.begin())].load()
                       : nullptr;
  return original != nullptr ? original : found;
}

platform::Lock& redirection_lock() { return redirection.lock; }

}  // namespace gleaner::entry
