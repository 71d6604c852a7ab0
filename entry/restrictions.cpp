#include "entry/restrictions.hpp"

#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "collectors/control/driver.hpp"
#include "entry/libc.hpp"
#include "platform/descriptor.hpp"
#include "platform/extent.hpp"
#include "platform/pagemap.hpp"
#include "platform/seccomp.hpp"
#include "platform/threads.hpp"
#include "platform/x86_64/valgrind.hpp"
#include "runtime/allocation/allocation.hpp"
#include "runtime/threads/service_thread.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::entry {
namespace {

namespace seccomp = platform::seccomp;

/// This is the last process generation that began with the program, or with a fork whose handlers ran. It is zero until
/// the library's constructors have run.
constinit std::atomic<std::uint64_t> orderly_generation{0};

/// A child that missed the fork handlers may have inherited held locks. Such a child, like one of vfork, restricts
/// itself only to run another program, so the runtime need not adapt there.
bool may_take_locks() {
  const std::uint64_t orderly = orderly_generation;
  return runtime::gate.depth == 0 && (orderly == 0 || orderly == platform::process_generation()) &&
         !runtime::is_borrowed_process();
}

/// The kernel answers a bad pointer with EFAULT, and libseccomp passes null ones to learn what it supports.
bool can_read(Range range) {
  bool readable = range.begin.value() >= kPageBytes && !range.empty();
  for (Address page = range.begin.down(kPageBytes); readable && page < range.end; page += kPageBytes)
    readable = platform::pagemap::can_read(page);
  return readable;
}

std::span<const sock_filter> filter_at(Address argument) {
  if (!can_read(Range::sized(argument, sizeof(sock_fprog)))) return {};
  const sock_fprog program = *argument.as<const sock_fprog>();
  if (program.len > BPF_MAXINSNS) return {};
  const std::span<const sock_filter> code(program.filter, program.len);
  return can_read(Range::sized(Address::of(code.data()), code.size_bytes())) ? code : std::span<const sock_filter>();
}

long install_filter(std::span<const sock_filter> filter, Word flags, FunctionRef<long()> call) {
  // The child of a vfork shares our memory, and not its filter.
  if (filter.empty() || runtime::is_borrowed_process()) return call();
  runtime::ensure_started();
  if (!seccomp::is_harmless(filter, {SYS_mprotect, {0, 0, PROT_READ | PROT_WRITE}})) runtime::heap.prepare_for_filter();
  // Our threads come back when there is work, if the filter permits threads, and then they are under it too.
  if (may_take_locks()) runtime::ServiceThread::without_any(false, [] {});
  long result = 0;
  seccomp::obey(filter, [&] {
    result = call();
    // Otherwise a positive result is the id of a thread that could not take the filter.
    return result == 0 || (result > 0 && (flags & SECCOMP_FILTER_FLAG_NEW_LISTENER) != 0);
  });
  return result;
}

/// This runs before the limit is set, since under the new limit not even the stack could grow.
void before_limit(Word resource, Address wanted) {
  if (static_cast<int>(resource) != RLIMIT_AS || !can_read(Range::sized(wanted, sizeof(rlimit)))) return;
  const rlimit limit = *wanted.as<const rlimit>();
  if (limit.rlim_cur >= platform::kAmpleAddressSpace || limit.rlim_cur > limit.rlim_max ||
      platform::valgrind::is_running() || !may_take_locks())
    return;
  // A heap that has yet to be made will find the limit.
  if (!runtime::started) {
    const runtime::NoStop no_stop;
    return platform::fit_own_memory_within(limit.rlim_cur);
  }
  collectors::with_quiet_heap([&] {
    runtime::block_pool::fit_within(limit.rlim_cur, limit.rlim_max);
    platform::fit_own_memory_within(limit.rlim_cur);
  });
}

Word to_word(const void* pointer) { return Address::of(pointer).value(); }

[[gnu::constructor]] void note_first_process() { note_orderly_fork(); }

}  // namespace

long restrict_process(long number, const platform::CallArguments& arguments, FunctionRef<long()> call) {
  const auto& [first, second, third, fourth, fifth, sixth] = arguments;
  const bool is_prctl = number == SYS_prctl && static_cast<int>(first) == PR_SET_SECCOMP;
  if (is_prctl ? second == SECCOMP_MODE_FILTER
               : number == SYS_seccomp && static_cast<int>(first) == SECCOMP_SET_MODE_FILTER)
    return install_filter(filter_at(Address(third)), is_prctl ? 0 : second, call);
  if (is_prctl ? second == SECCOMP_MODE_STRICT
               : number == SYS_seccomp && static_cast<int>(first) == SECCOMP_SET_MODE_STRICT &&
                     static_cast<int>(second) == 0 && third == 0)
    return install_filter(seccomp::strict_filter(), 0, call);
  if (number == SYS_setrlimit) before_limit(first, Address(second));
  if (const auto process = static_cast<pid_t>(first);
      number == SYS_prlimit64 && (process == 0 || process == platform::process_id()))
    before_limit(second, Address(third));
  return call();
}

void note_orderly_fork() { orderly_generation = platform::process_generation(); }

GLEANER_WRAP(int, prctl, int option, Word a, Word b, Word c, Word d) {
  const auto call = [&] { return long{next_function<int(int, ...)>(gleaner_next_prctl)(option, a, b, c, d)}; };
  return static_cast<int>(restrict_process(SYS_prctl, {static_cast<Word>(option), a, b, c, d}, call));
}

#define GLEANER_WRAP_LIMITS(set, set_for)                                                                   \
  GLEANER_WRAP(int, set, unsigned resource, const rlimit* wanted) {                                         \
    const auto call = [&] { return long{GLEANER_NEXT(set)(resource, wanted)}; };                            \
    return static_cast<int>(restrict_process(SYS_setrlimit, {resource, to_word(wanted)}, call));            \
  }                                                                                                         \
  GLEANER_WRAP(int, set_for, unsigned process, unsigned resource, const rlimit* wanted, rlimit* previous) { \
    const auto call = [&] { return long{GLEANER_NEXT(set_for)(process, resource, wanted, previous)}; };     \
    return static_cast<int>(restrict_process(SYS_prlimit64, {process, resource, to_word(wanted)}, call));   \
  }
GLEANER_WRAP_LIMITS(setrlimit, prlimit)
GLEANER_WRAP_LIMITS(setrlimit64, prlimit64)

}  // namespace gleaner::entry
