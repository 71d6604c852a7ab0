#include "platform/seccomp.hpp"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/single_threaded.h>
#include <sys/wait.h>

#include <atomic>
#include <bit>
#include <cerrno>

#include "platform/descriptor.hpp"
#include "platform/process_layout.hpp"
#include "platform/seccomp_filters.hpp"
#include "platform/signals.hpp"
#include "platform/threads.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform::seccomp {
namespace {

enum class Trial : std::uint8_t { pending, survived, killed };
struct Doubtful {
  long number;
  /// Racing threads would store the same value.
  std::atomic<Trial> trial;
};

/// The filter that the process started with cannot be read, so calls are tried against it.
struct InheritedFilter {
  std::atomic<bool> is_present{false};
  /// systemd's @system-service lacks the first, and container runtimes and shorter lists lack the others.
  std::array<Doubtful, 3> doubtful{{{SYS_mincore, {}}, {SYS_userfaultfd, {}}, {SYS_process_vm_readv, {}}}};
};

/// The guard notes these as it withholds calls.
struct Withheld {
  /// This names the last such call. Only messages use it, so it is relaxed.
  std::atomic<const char*> last_name{nullptr};
  /// This stands in for getpid. The low half holds the process's id, and the high half the generation with that id.
  std::atomic<std::uint64_t> known_process{0};
};

// The first is kept apart because it is large and all zero, so its pages cost nothing until they are used.
constinit FilterSet own_filters;
constinit InheritedFilter inherited;
constinit Withheld withheld;

/// The child has memory of its own, since before Linux 5.16 a fatal SIGSYS ends every process that shares it. It has
/// no exit signal, so the program's wait does not see it.
Trial try_in_child(long number) {
  const SignalSet mask = set_signal_mask(~SignalSet{0});  // A blocked SIGSYS kills, and runs no handler.
  const long child = raw_syscall(SYS_clone, 0, nullptr, nullptr, nullptr, 0);
  if (child == 0) {
    raw_syscall(SYS_prctl, PR_SET_DUMPABLE, 0);
    unguarded_syscall(number, {number == SYS_userfaultfd ? O_CLOEXEC | O_NONBLOCK | 1 : 0});
    unguarded_syscall(SYS_exit_group, {});
    __builtin_trap();
  }
  int status = 0;
  const bool ended = child > 0 && raw_syscall(SYS_wait4, child, &status, __WCLONE, nullptr) == child;
  set_signal_mask(mask);
  return !ended ? Trial::pending : status == 0 ? Trial::survived : Trial::killed;
}

bool passes_inherited_filter(long number) {
  auto* call = std::ranges::find(inherited.doubtful, number, &Doubtful::number);
  if (!inherited.is_present || call == inherited.doubtful.end()) return true;
  if (call->trial == Trial::pending) call->trial = try_in_child(number);
  return call->trial == Trial::survived;
}

/// glibc's malloc makes these too, and to withhold them would starve or hang the threads that have no filter.
bool is_indispensable(long number) {
  return number == SYS_mmap || number == SYS_munmap || number == SYS_mremap || number == SYS_exit_group ||
         (number == SYS_futex && __libc_single_threaded == 0);
}

/// The first thread to ask in a forked child is the one that forked, whose id is the child's.
pid_t remembered_process_id(pid_t first_guess) {
  const std::uint64_t generation = process_generation() << 32;
  if (round_down(withheld.known_process, 4_GiB) != generation)
    withheld.known_process = generation | static_cast<Word>(first_guess);
  return static_cast<pid_t>(withheld.known_process);
}

/// Only the calls without which collections stop are worth a message.
void note_withheld(long number) {
#define GLEANER_NAMED(name) \
  { SYS_##name, #name }
  static constexpr std::pair<long, const char*> kNames[] = {
      GLEANER_NAMED(openat),     GLEANER_NAMED(read),    GLEANER_NAMED(fstat),        GLEANER_NAMED(lseek),
      GLEANER_NAMED(getdents64), GLEANER_NAMED(mincore), GLEANER_NAMED(rt_sigaction), GLEANER_NAMED(rt_tgsigqueueinfo)};
#undef GLEANER_NAMED
  for (const auto& [call, name] : kNames) {
    if (call == number) withheld.last_name.store(name, std::memory_order_relaxed);
  }
}

long guard(long number, const SyscallArguments& arguments) {
  const Call call{number, std::bit_cast<std::array<Word, 6>>(arguments), Address::of(reinterpret_cast<void*>(&guard))};
  // The stop signal's handler returns through rt_sigreturn.
  const bool permitted = permits(call) && (number != SYS_rt_tgsigqueueinfo || permits({SYS_rt_sigreturn}));
  if (permitted || is_indispensable(number)) return unguarded_syscall(number, arguments);
  if (number == SYS_gettid) return thread_id_of(pthread_self());
  if (number == SYS_getpid) return remembered_process_id(thread_id_of(pthread_self()));
  note_withheld(number);
  return -EPERM;
}

}  // namespace

void notice_inherited_filter() {
  if (raw_syscall(SYS_prctl, PR_GET_SECCOMP) == 0) return;
  inherited.is_present = true;
  syscall_guard = guard;
}

void obey(std::span<const sock_filter> filter, FunctionRef<bool()> install) {
  remembered_process_id(process_id());
  syscall_guard = guard;
  if (own_filters.add(filter, install) && filter.data() == strict_filter().data()) forbids_clock = true;
}

std::span<const sock_filter> strict_filter() {
  static constexpr std::array<sock_filter, 7> kCode{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_read, 4, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 3, 0),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 2, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 1, 0),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  return kCode;
}

bool permits(Call call) {
  if (!call.instruction) call.instruction = libc_range().begin;
  return own_filters.permits(call) && passes_inherited_filter(call.number);
}

bool permits_threads() {
  constexpr Word kThreadFlags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SYSVSEM | CLONE_SIGHAND | CLONE_THREAD |
                                CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
  constexpr std::array kOthers{SYS_clone3,       SYS_rseq,         SYS_set_robust_list, SYS_rt_sigprocmask,
                               SYS_rt_sigaction, SYS_rt_sigreturn, SYS_mprotect,        SYS_madvise,
                               SYS_futex,        SYS_exit};
  return own_filters.is_empty() || (permits({SYS_clone, {kThreadFlags}}) &&
                                    std::ranges::all_of(kOthers, [](long call) { return permits({call}); }));
}

const char* take_withheld_call() { return withheld.last_name.exchange(nullptr, std::memory_order_relaxed); }

}  // namespace gleaner::platform::seccomp
