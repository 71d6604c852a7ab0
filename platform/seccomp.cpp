#include "platform/seccomp.hpp"

#include <fcntl.h>
#include <linux/audit.h>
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
#include "platform/signals.hpp"
#include "platform/threads.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform::seccomp {
namespace {

/// The kernel's bound on all the filters of a thread, each of which it counts as four instructions longer.
constexpr std::size_t kMostInstructions = 32768;
constexpr std::size_t kMostFilters = 256;

struct Stored {
  /// The installing thread sets this with release once the rest is written. It clears it if the kernel refuses.
  std::atomic<bool> in_force;
  std::span<const sock_filter> code;
};

// Places in these are claimed with fetch_add, and never reused. The pages stay untouched until then.
constinit std::array<sock_filter, kMostInstructions> instructions{};
constinit std::array<Stored, kMostFilters> filters{};
constinit std::atomic<std::size_t> instructions_used{0}, filters_used{0};
/// Filters that found no place. While there is one, only what is indispensable is tried.
constinit std::atomic<unsigned> unread_filters{0};

enum class Trial : std::uint8_t { pending, survived, killed };
struct Doubtful {
  long number;
  /// Racing threads would store the same value.
  std::atomic<Trial> trial;
};
// systemd's @system-service lacks the first, and container runtimes and shorter lists lack the others.
constinit std::array<Doubtful, 3> doubtful{{{SYS_mincore, {}}, {SYS_userfaultfd, {}}, {SYS_process_vm_readv, {}}}};
constinit std::atomic<bool> has_inherited_filter{false};

/// Only for messages.
constinit std::atomic<const char*> last_withheld{nullptr};
/// The process's id in the low half, and above it the generation that has that id.
constinit std::atomic<std::uint64_t> known_process{0};

std::uint32_t calculate(unsigned operation, std::uint32_t left, std::uint32_t right) {
  switch (operation) {
    case BPF_ADD:
      return left + right;
    case BPF_SUB:
      return left - right;
    case BPF_MUL:
      return left * right;
    case BPF_DIV:
      return left / right;
    case BPF_OR:
      return left | right;
    case BPF_AND:
      return left & right;
    case BPF_XOR:
      return left ^ right;
    case BPF_LSH:
      return left << right % 32;
    case BPF_RSH:
      return left >> right % 32;
    default:
      return -left;
  }
}

bool holds(unsigned test, std::uint32_t left, std::uint32_t right) {
  if (test == BPF_JEQ) return left == right;
  if (test == BPF_JGT) return left > right;
  return test == BPF_JGE ? left >= right : (left & right) != 0;
}

/// The kernel has not checked the code yet. It refuses all that ends this early, so the result is then of no account.
std::uint32_t run(std::span<const sock_filter> code, const seccomp_data& data) {
  std::uint32_t accumulator = 0;
  std::uint32_t index = 0;
  std::array<std::uint32_t, BPF_MEMWORDS> memory{};
  for (std::size_t at = 0; at < code.size(); ++at) {
    const sock_filter step = code[at];
    const std::uint32_t operand = BPF_SRC(step.code) == BPF_X ? index : step.k;
    switch (BPF_CLASS(step.code)) {
      case BPF_LD:
      case BPF_LDX: {
        std::uint32_t& target = BPF_CLASS(step.code) == BPF_LD ? accumulator : index;
        const unsigned mode = BPF_MODE(step.code);
        target = mode == BPF_MEM ? memory[step.k % memory.size()] : mode == BPF_LEN ? sizeof data : step.k;
        if (mode != BPF_ABS) break;
        if (step.k > sizeof data - sizeof target) return SECCOMP_RET_KILL;
        std::memcpy(&target, (Address::of(&data) + step.k).as(), sizeof target);
        break;
      }
      case BPF_ST:
      case BPF_STX:
        memory[step.k % memory.size()] = BPF_CLASS(step.code) == BPF_ST ? accumulator : index;
        break;
      case BPF_ALU:
        if (BPF_OP(step.code) == BPF_DIV && operand == 0) return SECCOMP_RET_KILL;
        accumulator = calculate(BPF_OP(step.code), accumulator, operand);
        break;
      case BPF_JMP:
        at += BPF_OP(step.code) == BPF_JA ? step.k : holds(BPF_OP(step.code), accumulator, operand) ? step.jt : step.jf;
        break;
      case BPF_RET:
        return BPF_RVAL(step.code) == BPF_A ? accumulator : step.k;
      default:
        BPF_MISCOP(step.code) == BPF_TAX ? index = accumulator : accumulator = index;
    }
  }
  return SECCOMP_RET_KILL;
}

bool passes_own_filters(const Call& call) {
  const std::span known(filters.data(), std::min(filters_used.load(std::memory_order_relaxed), kMostFilters));
  return unread_filters == 0 && std::ranges::all_of(known, [&](const Stored& filter) {
           return !filter.in_force.load(std::memory_order_acquire) || is_harmless(filter.code, call);
         });
}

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
  auto* call = std::ranges::find(doubtful, number, &Doubtful::number);
  if (!has_inherited_filter || call == doubtful.end()) return true;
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
  if (round_down(known_process, 4_GiB) != generation) known_process = generation | static_cast<Word>(first_guess);
  return static_cast<pid_t>(known_process);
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
    if (call == number) last_withheld.store(name, std::memory_order_relaxed);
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

bool is_harmless(std::span<const sock_filter> filter, const Call& call) {
  seccomp_data data{static_cast<int>(call.number), AUDIT_ARCH_X86_64, call.instruction.value(), {}};
  std::ranges::copy(call.arguments, data.args);
  const std::uint32_t result = run(filter, data);
  const std::uint32_t action = result & SECCOMP_RET_ACTION_FULL;
  // An error of zero would pass for success.
  return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG ||
         (action == SECCOMP_RET_ERRNO && (result & SECCOMP_RET_DATA) != 0);
}

void notice_inherited_filter() {
  if (raw_syscall(SYS_prctl, PR_GET_SECCOMP) == 0) return;
  has_inherited_filter = true;
  syscall_guard = guard;
}

void obey(std::span<const sock_filter> filter, FunctionRef<bool()> install) {
  remembered_process_id(process_id());
  const std::size_t place = filters_used.fetch_add(1, std::memory_order_relaxed);
  const std::size_t start = instructions_used.fetch_add(filter.size(), std::memory_order_relaxed);
  syscall_guard = guard;
  if (place >= kMostFilters || start + filter.size() > kMostInstructions) {
    ++unread_filters;
    if (!install()) --unread_filters;
    return;
  }
  std::ranges::copy(filter, instructions.begin() + start);
  filters[place].code = {instructions.data() + start, filter.size()};
  filters[place].in_force.store(true, std::memory_order_release);
  if (!install()) return filters[place].in_force.store(false, std::memory_order_relaxed);
  if (filter.data() == strict_filter().data()) forbids_clock = true;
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
  return passes_own_filters(call) && passes_inherited_filter(call.number);
}

bool permits_threads() {
  constexpr Word kThreadFlags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SYSVSEM | CLONE_SIGHAND | CLONE_THREAD |
                                CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
  constexpr std::array kOthers{SYS_clone3,       SYS_rseq,         SYS_set_robust_list, SYS_rt_sigprocmask,
                               SYS_rt_sigaction, SYS_rt_sigreturn, SYS_mprotect,        SYS_madvise,
                               SYS_futex,        SYS_exit};
  return filters_used.load(std::memory_order_relaxed) == 0 ||
         (permits({SYS_clone, {kThreadFlags}}) &&
          std::ranges::all_of(kOthers, [](long call) { return permits({call}); }));
}

const char* take_withheld_call() { return last_withheld.exchange(nullptr, std::memory_order_relaxed); }

}  // namespace gleaner::platform::seccomp
