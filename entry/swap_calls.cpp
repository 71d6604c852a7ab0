#include "entry/swap_calls.hpp"

#include <sys/mman.h>

#include <tuple>

#include "collectors/control/driver.hpp"
#include "collectors/phases/swapper.hpp"
#include "entry/libc.hpp"
#include "runtime/allocation/allocation.hpp"
#include "runtime/heap/swap_space.hpp"
#include "runtime/roots/roots.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::entry {
namespace {

using runtime::heap;

/// Such advice means the same for a file's pages, and need not outlast them.
bool is_only_a_hint(int advice) {
  constexpr int kCold = 20, kPageOut = 21, kPopulateRead = 22, kPopulateWrite = 23, kCollapse = 25;
  constexpr std::array kHints{MADV_NORMAL,     MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED,  MADV_HUGEPAGE, kCold,
                              MADV_NOHUGEPAGE, kPageOut,    kPopulateRead,   kPopulateWrite, kCollapse};
  return std::ranges::find(kHints, advice) != kHints.end();
}

Range range_changed_by(long number, const std::array<long, 6>& arguments) {
  const Range named = Range::sized(Address(static_cast<Word>(arguments[0])), static_cast<Bytes>(arguments[1]));
  switch (number) {
    case SYS_mmap:
      return (arguments[3] & MAP_FIXED) != 0 ? named : Range{};
    case SYS_madvise:
      return is_only_a_hint(static_cast<int>(arguments[2])) ? Range{} : named;
    case SYS_mprotect:
    case SYS_pkey_mprotect:
    case SYS_munmap:
    case SYS_mlock:
    case SYS_mlock2:
      return named;
    case SYS_mlockall:
      return (arguments[0] & MCL_CURRENT) != 0 ? heap.range() : Range{};
    default:
      return {};
  }
}

}  // namespace

std::optional<long> call_beside_swapper(long number, const std::array<long, 6>& arguments) {
  const Range changed = range_changed_by(number, arguments).within(heap.range(runtime::Half::scanned));
  if (changed.empty() || runtime::options.leaks != runtime::LeakPolicy::swap) return {};
  return collectors::swapper::change_mapping({changed.begin.down(kPageBytes), changed.end.up(kPageBytes)}, [&] {
    return std::apply([&](auto... values) { return platform::raw_syscall(number, values...); }, arguments);
  });
}

long change_root(FunctionRef<long()> call) {
  // The child of a vfork has descriptors of its own, and shares the record of ours with its parent.
  if (runtime::is_borrowed_process()) return call();
  runtime::ensure_started();
  long result = 0;
  int error = 0;
  collectors::with_collector_lock([&] {
    runtime::open_proc_files();
    // The file stays empty until there are leaks. A failure is reported when it matters.
    if (runtime::options.leaks == runtime::LeakPolicy::swap) runtime::swap_space::open();
    platform::task_folder().close();
    result = call();
    error = errno;
  });
  if (result != 0) errno = error;
  return result;
}

GLEANER_WRAP(int, chroot, const char* folder) {
  return static_cast<int>(change_root([&] { return long{GLEANER_NEXT(chroot)(folder)}; }));
}

GLEANER_WRAP(int, pivot_root, const char* folder, const char* place_for_old) {
  return static_cast<int>(change_root([&] { return long{GLEANER_NEXT(pivot_root)(folder, place_for_old)}; }));
}

}  // namespace gleaner::entry
