// mmap and its relatives. The program must not trip over write tracking, nor the collector over what the program did.
#include "entry/memory_calls.hpp"

#include <dlfcn.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <cerrno>
#include <concepts>
#include <cstdarg>
#include <tuple>

#include "collectors/collections/snapshot_coverage.hpp"
#include "collectors/control/driver.hpp"
#include "collectors/phases/cards.hpp"
#include "entry/libc.hpp"
#include "entry/swap_calls.hpp"
#include "platform/loaded_object.hpp"
#include "platform/remap.hpp"
#include "platform/write_tracker.hpp"
#include "platform/x86_64/syscall.hpp"
#include "runtime/allocation/allocation.hpp"
#include "runtime/heap/heap_map.hpp"
#include "runtime/roots/clean_roots.hpp"
#include "runtime/roots/roots.hpp"
#include "runtime/roots/unseen_writers.hpp"
#include "runtime/roots/unwritten_files.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::runtime {
namespace {

using Arguments = std::array<long, 6>;

constexpr long kInstallGuardMarkers = 102;  // MADV_GUARD_INSTALL, from Linux 6.13.

long call_kernel(long number, const Arguments& arguments) {
  return std::apply([&](auto... values) { return platform::raw_syscall(number, values...); }, arguments);
}

long to_argument(const void* pointer) { return reinterpret_cast<long>(pointer); }
long to_argument(std::integral auto number) { return static_cast<long>(number); }

Range range_of(long begin, long size) {
  return Range::sized(Address(static_cast<Word>(begin)), static_cast<Bytes>(size));
}
bool touches_heap(Range range) { return !range.within(heap.range()).empty(); }
bool allows_reading(long protection) { return (protection & (PROT_READ | PROT_WRITE)) != 0; }

void before_losing_access(Range range) {
  if (touches_heap(range)) collectors::forbid_concurrent_marking();
  // A pause may be reading these pages while this thread runs in a safe region. This leaves the region.
  const NoStop no_stop;
}

/// Surrounds a call that would fail on tracked memory. No pause can track that memory again before the call is over.
long call_untracked(Range range, long number, const Arguments& arguments) {
  const NoStop no_stop;
  stop_tracking_roots(range);
  if (number == SYS_mremap) unwritten_files::forget_all();
  return call_kernel(number, arguments);
}

void stop_tracking_heap(const char* reason) {
  collectors::with_quiet_heap([&] { collectors::cards::stop_tracking(reason); });
}

long remap(Range range, const Arguments& arguments) {
  long result = call_untracked(range, SYS_mremap, arguments);
  if (result != -EFAULT || !has_tracked_roots()) return result;
  // No pause may find the area half moved.
  collectors::with_collector_lock([&] {
    static constinit platform::Mappings mappings;
    result = call_untracked(range, SYS_mremap, arguments);
    if (result != -EFAULT || mappings.read(false) != nullptr) return;
    const platform::Remap request{range, static_cast<Bytes>(arguments[2]), static_cast<int>(arguments[3]),
                                  Address(static_cast<Word>(arguments[4]))};
    result = platform::remap_in_pieces(request, mappings).value_or(result);
  });
  return result;
}

bool is_fork_advice(int advice) {
  return advice == MADV_DONTFORK || advice == MADV_DOFORK || advice == MADV_WIPEONFORK || advice == MADV_KEEPONFORK;
}

/// The NoStop keeps a snapshot from coming between the advice and the note of it.
long advise_on_forks(const Arguments& arguments) {
  if (const std::optional<long> result = entry::call_beside_swapper(SYS_madvise, arguments)) {
    collectors::note_fork_advice();
    return *result;
  }
  const NoStop no_stop;
  const long result = call_kernel(SYS_madvise, arguments);
  collectors::note_fork_advice();
  return result;
}

std::optional<long> prepare_for_call(long number, const Arguments& arguments) {
  const Range range = range_of(arguments[0], arguments[1]);
  switch (number) {
    case SYS_mmap:
      // A mapping that replaces part of the heap is not registered, which the write tracker finds out by itself.
      if ((arguments[3] & MAP_FIXED) != 0 && !allows_reading(arguments[2])) before_losing_access(range);
      return {};
    case SYS_mprotect:
    case SYS_pkey_mprotect:
      unwritten_files::forget(range);
      if (!allows_reading(arguments[2]) || number == SYS_pkey_mprotect) before_losing_access(range);
      return {};
    case SYS_munmap:
      before_losing_access(range);
      return {};
    case SYS_madvise:
      // Markers cannot be lifted for a pause. Programs take this answer for an older kernel's, and use mprotect.
      if (static_cast<int>(arguments[2]) == kInstallGuardMarkers && touches_heap(range)) return -EINVAL;
      if (is_fork_advice(static_cast<int>(arguments[2]))) return advise_on_forks(arguments);
      return {};
    case SYS_mremap:
      before_losing_access(range);
      return remap(range, arguments);
    case SYS_ioctl: {
      const Range claimed = platform::write_tracker::range_claimed_by_ioctl(
          static_cast<Word>(arguments[1]), Address(static_cast<Word>(arguments[2])).as());
      if (claimed.empty()) return {};
      collectors::note_own_userfaultfd();
      if (touches_heap(claimed)) stop_tracking_heap("the program gave part of the heap to its own userfaultfd");
      return call_untracked(claimed, number, arguments);
    }
    default:
      return {};
  }
}

}  // namespace

void note_native_aio() {
  ensure_started();
  stop_tracking_heap(kUsesNativeAio);
  note_unseen_writer(kUsesNativeAio);
}

std::optional<long> intercept_memory_call(long number, const Arguments& arguments) {
  const std::optional<long> result = prepare_for_call(number, arguments);
  return result ? result : entry::call_beside_swapper(number, arguments);
}

namespace {

/// The next library's function, so that other interposers still see these calls. Other allocators call them while
/// holding locks, so they are looked up at load. Until then the kernel serves.
template <class Function>
struct Next {
  const char* name;
  long number;
  Function* function = nullptr;

  void look_up() { function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name)); }

  template <class... Args>
  auto operator()(Args... args) const -> decltype(function(args...)) {
    const Arguments arguments{to_argument(args)...};
    std::optional<long> result = intercept_memory_call(number, arguments);
    if (!result && function != nullptr) return function(args...);
    result = entry::with_errno(result ? *result : call_kernel(number, arguments));
    if constexpr (std::is_pointer_v<decltype(function(args...))>) {
      return Address(static_cast<Word>(*result)).as();
    } else {
      return static_cast<int>(*result);
    }
  }
};

constinit Next<void*(void*, size_t, int, int, int, off_t)> next_mmap{"mmap", SYS_mmap}, next_mmap64{"mmap64", SYS_mmap};
constinit Next<void*(void*, size_t, size_t, int, ...)> next_mremap{"mremap", SYS_mremap};
constinit Next<int(void*, size_t)> next_munmap{"munmap", SYS_munmap};
constinit Next<int(void*, size_t, int)> next_mprotect{"mprotect", SYS_mprotect}, next_madvise{"madvise", SYS_madvise};
constinit Next<int(void*, size_t, int, int)> next_pkey_mprotect{"pkey_mprotect", SYS_pkey_mprotect};
constinit Next<int(const void*, size_t)> next_mlock{"mlock", SYS_mlock};
constinit Next<int(const void*, size_t, unsigned)> next_mlock2{"mlock2", SYS_mlock2};
constinit Next<int(int)> next_mlockall{"mlockall", SYS_mlockall};
constinit Next<int(int, unsigned long, ...)> next_ioctl{"ioctl", SYS_ioctl};

/// Ahead of plugin_host.cpp, after which libc's names may lead back here.
[[gnu::constructor(1000)]] void look_up_memory_calls() {
  [](auto&... next) { (next.look_up(), ...); }(next_mmap, next_mmap64, next_munmap, next_mprotect, next_madvise,
                                               next_pkey_mprotect, next_mlock, next_mlock2, next_mlockall, next_ioctl);
  // Where libc or a sanitizer comes ahead of this library, the program's calls pass the wrappers by.
  const auto self = platform::LoadedObject::containing(Address::of(&next_mprotect));
  if (self && self->contains(Address::of(dlsym(RTLD_DEFAULT, "mprotect")))) unwritten_files::enable();
}

}  // namespace
}  // namespace gleaner::runtime

using namespace gleaner::runtime;

#pragma GCC visibility push(default)
extern "C" {

void* mmap(void* address, size_t size, int protection, int flags, int file, off_t offset) noexcept {
  return next_mmap(address, size, protection, flags, file, offset);
}

void* mmap64(void* address, size_t size, int protection, int flags, int file, off_t offset) noexcept {
  return next_mmap64(address, size, protection, flags, file, offset);
}

void* mremap(void* address, size_t size, size_t new_size, int flags, ...) noexcept {
  va_list rest;
  va_start(rest, flags);
  void* new_address = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  return next_mremap(address, size, new_size, flags, new_address);
}

int munmap(void* address, size_t size) noexcept { return next_munmap(address, size); }

int mprotect(void* address, size_t size, int protection) noexcept { return next_mprotect(address, size, protection); }

int pkey_mprotect(void* address, size_t size, int protection, int key) noexcept {
  return next_pkey_mprotect(address, size, protection, key);
}

int madvise(void* address, size_t size, int advice) noexcept { return next_madvise(address, size, advice); }

int mlock(const void* address, size_t size) noexcept { return next_mlock(address, size); }

int mlock2(const void* address, size_t size, unsigned flags) noexcept { return next_mlock2(address, size, flags); }

int mlockall(int flags) noexcept { return next_mlockall(flags); }

int ioctl(int file, unsigned long request, ...) noexcept {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  return next_ioctl(file, request, argument);
}

}  // extern "C"
#pragma GCC visibility pop
