#include "platform/process_copy.hpp"

#include <fcntl.h>
#include <linux/close_range.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>

#include "platform/descriptor.hpp"
#include "platform/lines.hpp"
#include "platform/seccomp.hpp"
#include "platform/signals.hpp"
#include "platform/text.hpp"
#include "platform/threads.hpp"
#include "platform/x86_64/syscall.hpp"
#include "platform/x86_64/valgrind.hpp"

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): glibc's own name, which no one
// interposes.
extern "C" int __clone(int (*body)(void*), void* stack, int flags, void* argument, ...);

namespace gleaner::platform {
namespace {

using namespace std::chrono_literals;

/// Sharing the descriptor table takes no time however large it is, and a descriptor that the program closes is really
/// closed. A debugger would take a traced clone for a new thread.
constexpr Word kCopyFlags = CLONE_FILES | CLONE_UNTRACED;
constexpr Word kThreadFlags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_UNTRACED;
constexpr Word kAnyChild = __WALL;
/// For this long after end_before_leaving(), the copy still counts as running. Its loss would otherwise start a long
/// pause in a process that is about to go.
constexpr Duration kLeavingTakes = 100ms;

/// What end_before_leaving() needs. A copy starts only while the program's threads are stopped, so the two never
/// overlap. `parent` and `leaver` tell the process from its forked and vforked children.
struct Current {
  std::atomic<pid_t> copy, parent, leaver;
  std::atomic<Instant> left_at;
};
constinit Current current{};
constinit Range shared;
constinit bool is_copy = false;

bool is_leaving() {
  return current.leaver != 0 && now() < current.left_at.load() + kLeavingTakes && current.leaver == process_id();
}

bool filters_permit_copies() {
  constexpr std::array<seccomp::Call, 9> kCalls{
      {{SYS_clone, {kCopyFlags}},
       {SYS_wait4, {1, 0, kAnyChild}},
       {SYS_tgkill, {1, 1, SIGKILL}},
       {SYS_prctl, {PR_SET_PDEATHSIG, SIGKILL}},
       {SYS_getppid},
       {SYS_futex, {0, FUTEX_WAIT}},
       {SYS_futex, {0, FUTEX_WAKE}},
       {SYS_mremap, {0, 0, 0, MREMAP_MAYMOVE | MREMAP_FIXED}},
       {SYS_mmap, {0, 0, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS}}}};
  return std::ranges::all_of(kCalls, seccomp::permits);
}

/// A copy would count against the commit limit for all of the process's writable memory.
bool is_overcommit_strict() {
  std::array<char, 8> buffer{};
  return leading_number(read_file("/proc/sys/vm/overcommit_memory", buffer)) == 2;
}

void volunteer_for_oom_kill() {
  constexpr std::string_view kHighest = "1000";
  const long file = raw_syscall(SYS_openat, AT_FDCWD, "/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  if (file < 0) return;
  raw_syscall(SYS_write, file, kHighest.data(), kHighest.size());
  raw_syscall(SYS_close, file);
}

/// The thread that forked may be one of the program's, bound to one processor or with a real-time priority.
void drop_thread_scheduling(pid_t parent) {
  if (const long policy = raw_syscall(SYS_sched_getscheduler, 0); policy == SCHED_FIFO || policy == SCHED_RR) {
    const sched_param ordinary{};
    raw_syscall(SYS_sched_setscheduler, 0, SCHED_OTHER, &ordinary);
  }
  cpu_set_t processors{};
  if (raw_syscall(SYS_sched_getaffinity, parent, sizeof processors, &processors) > 0)
    raw_syscall(SYS_sched_setaffinity, 0, sizeof processors, &processors);
}

[[noreturn]] void live_as_copy(pid_t parent, bool may_print, FunctionRef<void()> body) {
  is_copy = true;
  // If the parent died before the request, no signal will come.
  if (raw_syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL) == 0 && raw_syscall(SYS_getppid) == parent) {
    // Before Linux 5.9 this fails, and the table stays shared until the copy ends.
    if (!may_print) raw_syscall(SYS_close_range, 0, ~0U, CLOSE_RANGE_UNSHARE);
    // A SIGSTOP to the program's group would stop the copy too, and send the program a SIGCHLD.
    raw_syscall(SYS_setpgid, 0, 0);
    drop_thread_scheduling(parent);
    volunteer_for_oom_kill();
    raw_syscall(SYS_prctl, PR_SET_DUMPABLE, 0);
    // abort() unblocks its signal, and would run the program's handler.
    const SignalAction by_default{};
    raw_syscall(SYS_rt_sigaction, SIGABRT, &by_default, nullptr, sizeof(SignalSet));
    name_current_thread("gleaner-mark");
    body();
  }
  unguarded_syscall(SYS_exit_group, {});
  __builtin_trap();
}

void wait_for_end(pid_t copy) {
  while (raw_syscall(SYS_wait4, copy, nullptr, kAnyChild, nullptr) == -EINTR) {
  }
}

/// It runs after the library's other destructors, which may still collect.
[[gnu::destructor(101)]] void on_exit() { ProcessCopy::end_before_leaving(); }

}  // namespace

const char* ProcessCopy::obstacle() {
  enum class Overcommit : std::uint8_t { unread, loose, strict };
  static constinit Overcommit overcommit = Overcommit::unread;
  if (overcommit == Overcommit::unread) overcommit = is_overcommit_strict() ? Overcommit::strict : Overcommit::loose;
  if (overcommit == Overcommit::strict) return "vm.overcommit_memory is 2";
  if (valgrind::is_running()) return "the program runs under Valgrind";
  if (is_leaving()) return "the process is ending";
  return filters_permit_copies() ? nullptr : "a seccomp filter forbids a system call that snapshots need";
}

bool ProcessCopy::would_change_namespace() {
  const auto name_of = [](const char* link) {
    std::array<char, 32> name{};
    raw_syscall(SYS_readlinkat, AT_FDCWD, link, name.data(), name.size());
    return name;
  };
  // The second link cannot be read until the new namespace has had its first process.
  return name_of("/proc/thread-self/ns/pid") != name_of("/proc/thread-self/ns/pid_for_children");
}

void ProcessCopy::end_before_leaving() {
  // This also keeps a first copy from starting.
  const pid_t self = process_id();
  current.left_at = now();
  current.leaver = self;
  const pid_t copy = current.parent == self ? current.copy.load() : 0;
  // Only a child that has not been reaped is sure to be ours.
  if (copy != 0 && raw_syscall(SYS_wait4, copy, nullptr, kAnyChild | WNOHANG, nullptr) == 0 &&
      raw_syscall(SYS_tgkill, copy, copy, SIGKILL) == 0) {
    wait_for_end(copy);
    current.left_at = now();
  }
}

bool ProcessCopy::start(bool may_print, FunctionRef<void()> body) {
  if (obstacle() != nullptr) return false;
  const pid_t parent = process_id();
  const SignalSet mask = set_signal_mask(~SignalSet{0});
  const long copy = raw_syscall(SYS_clone, kCopyFlags, nullptr, nullptr, nullptr, 0);
  if (copy == 0) live_as_copy(parent, may_print, body);
  set_signal_mask(mask);
  if (copy < 0) return false;
  current.parent = parent;
  current.copy = id_ = static_cast<pid_t>(copy);
  generation_ = process_generation();
  return true;
}

bool ProcessCopy::is_from_this_process() const { return generation_ == process_generation(); }

ProcessCopy::Status ProcessCopy::status() {
  int status = 0;
  if (exists()) {
    const long found = raw_syscall(SYS_wait4, id_, &status, kAnyChild | WNOHANG | WUNTRACED, nullptr);
    if (found == 0) return Status::running;
    if (found < 0 || !WIFSTOPPED(status)) current.copy = id_ = 0;
  }
  if (is_leaving()) return Status::running;
  return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT ? Status::aborted : Status::ended;
}

void ProcessCopy::kill() {
  static_cast<void>(status());  // Someone else may have reaped it, after which its number could be anyone's.
  if (exists()) raw_syscall(SYS_tgkill, id_, id_, SIGKILL);
}

bool ProcessCopy::reap(Duration patience) {
  if (exists() && raw_syscall(SYS_wait4, id_, nullptr, kAnyChild | WNOHANG, nullptr) == 0) {
    futex_wait(Futex{0}, 0, patience);
    return false;
  }
  current.copy = id_ = 0;
  return true;
}

void start_bare_thread(Range stack, void (*body)(unsigned), unsigned number) {
  struct alignas(16) Start {
    void (*body)(unsigned);
    unsigned number;
  };
  if (!seccomp::permits({SYS_clone, {kThreadFlags}})) return;
  auto* start = new ((stack.end - sizeof(Start)).as()) Start{body, number};
  const auto run = [](void* argument) {
    const Start& given = *static_cast<Start*>(argument);
    given.body(given.number);
    return 0;
  };
  __clone(run, start, kThreadFlags, start);
}

Range map_shared_pages(Bytes size) {
  size = round_up(size, kPageBytes);
  const long start =
      raw_syscall(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return shared = failed(start) ? Range{} : Range::sized(Address(static_cast<Word>(start)), size);
}

void unmap_shared_pages() { unmap_pages(std::exchange(shared, {})); }

Range shared_pages() { return shared; }

bool move_pages(Range pages, Address place) {
  return !failed(raw_syscall(SYS_mremap, pages.begin.value(), pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                             place.value()));
}

void unmap_pages(Range pages) {
  if (!pages.empty()) raw_syscall(SYS_munmap, pages.begin.value(), pages.size());
}

// The guard on system calls lets every futex call through, and a filter that came since the start may forbid these.
void wait_across_processes(const Futex& futex, std::uint32_t expected, Duration timeout) {
  if (!seccomp::permits({SYS_futex, {0, FUTEX_WAIT}})) return futex_wait(Futex{0}, 0, timeout);
  const auto seconds = std::chrono::floor<std::chrono::seconds>(timeout);
  const timespec limit{seconds.count(), (timeout - seconds).count()};
  raw_syscall(SYS_futex, &futex, FUTEX_WAIT, expected, &limit);
}

void wake_across_processes(const Futex& futex) {
  if (seccomp::permits({SYS_futex, {0, FUTEX_WAKE}})) raw_syscall(SYS_futex, &futex, FUTEX_WAKE, 1);
}

void set_wiped_in_copies(Range pages, bool wiped) {
  // Advice that could not be taken back would wipe the heap of the program's own children.
  if (seccomp::permits({SYS_madvise, {0, 0, MADV_KEEPONFORK}}))
    raw_syscall(SYS_madvise, pages.begin.value(), pages.size(), wiped ? MADV_WIPEONFORK : MADV_KEEPONFORK);
}

static bool read_fork_traits(long file, FunctionRef<void(Range, ForkTrait)> visit) {
  Range mapping;
  const bool complete = for_each_line(static_cast<int>(file), [&](std::string_view line) {
    std::string_view key = take_until(line, ' ');
    if (!key.ends_with(':')) {
      mapping.begin = Address(leading_number<16>(take_until(key, '-')));
      mapping.end = Address(leading_number<16>(key));
    }
    if (key != "VmFlags:") return true;
    const auto has = [line](std::string_view flag) { return line.find(flag) != std::string_view::npos; };
    if (has("dc") || has("wf")) visit(mapping, ForkTrait::not_copied);
    if (has("um") || has("ui") || (has("ht") && !has("sh"))) visit(mapping, ForkTrait::must_not_be_copied);
    return true;
  });
  return complete && !mapping.empty();
}

bool for_each_fork_trait(FunctionRef<void(Range, ForkTrait)> visit) {
  // A copy may share the descriptor table, so it must not close the process's file for one of its own.
  static constinit KeptDescriptor of_process, of_copy;
  KeptDescriptor& file = is_copy ? of_copy : of_process;
  // The process's file is empty if it is opened after the main thread has exited.
  const bool is_read =
      std::ranges::any_of(std::array{"/proc/self/smaps", "/proc/thread-self/smaps"}, [&](const char* path) {
        if (read_fork_traits(file.get_or_open(path), visit)) return true;
        file.close();
        return false;
      });
  if (is_copy) file.close();
  return is_read;
}

std::uint64_t minor_faults() {
  rusage usage{};
  raw_syscall(SYS_getrusage, RUSAGE_SELF, &usage);
  return static_cast<std::uint64_t>(usage.ru_minflt);
}

}  // namespace gleaner::platform
