#include "platform/tool_link.hpp"

#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <string_view>

#include "platform/launch.hpp"
#include "platform/signals.hpp"
#include "platform/x86_64/syscall.hpp"

/// This is glibc's clone, under the name that no wrapper takes.
extern "C" int plain_clone(int (*body)(void*), void* stack, int flags, void* argument, ...) asm("__clone");

namespace gleaner::platform {
namespace {

constexpr int kKnockCookie = 0x6b6e6f6b;

struct Launch {
  const char* const* arguments;
  const char* const* environment;
  long input, error;
  std::array<std::array<std::byte, 8_KiB>, 2> stacks;
};

int become_program(void* launch_address) {
  const Launch& launch = *static_cast<Launch*>(launch_address);
  // Either may be 0, 1 or 2 already.
  const long input = raw_syscall(SYS_dup, launch.input);
  const long error = launch.error == 0 ? raw_syscall(SYS_dup, 0) : launch.error;
  raw_syscall(SYS_dup2, input, 0);
  raw_syscall(SYS_dup2, error, 2);
  raw_syscall(SYS_close_range, 3, ~0U, 0);
  raw_syscall(SYS_execve, launch.arguments[0], launch.arguments, launch.environment);
  return 1;
}

/// A child that has called execve sends SIGCHLD when it ends. So this process, which sends no signal, stands between
/// the child and the program.
int wait_for_program(void* launch_address) {
  const SignalAction standard{};  // Children are not waited for while SIGCHLD is ignored.
  raw_syscall(SYS_rt_sigaction, SIGCHLD, &standard, nullptr, sizeof(SignalSet));
  const int child = plain_clone(become_program, static_cast<Launch*>(launch_address)->stacks[1].end(),
                                CLONE_VM | CLONE_VFORK | SIGCHLD, launch_address);
  int status = 1;
  if (child > 0) raw_syscall(SYS_wait4, child, &status, 0, nullptr);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

}  // namespace

void share_page(Address page) {
  // A system has 4096 segments by default. The kernel keeps their places dense, so this leaves it at least half.
  constexpr long kPlaces = 32768, kMostTaken = 2048;
  const long segment = raw_syscall(SYS_shmget, IPC_PRIVATE, kPageBytes, IPC_CREAT | S_IRUSR | S_IWUSR);
  const bool shared = segment >= 0 && segment % kPlaces < kMostTaken &&
                      !failed(raw_syscall(SYS_shmat, segment, page.value(), SHM_REMAP));
  if (segment >= 0) raw_syscall(SYS_shmctl, segment, IPC_RMID, nullptr);  // Linux still lets others attach it.
  if (shared) return;
  raw_syscall(SYS_mmap, page.value(), kPageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
              0);
}

long send_knock(pid_t process, pid_t thread, Word token) {
  siginfo_t info{};
  info.si_signo = kStopSignal;
  info.si_code = SI_TIMER;  // send_stop() says why.
  info.si_timerid = kKnockCookie;
  info.si_ptr = Address(token).as();
  return raw_syscall(SYS_rt_tgsigqueueinfo, process, thread, kStopSignal, &info);
}

Word knock_token(const siginfo_t& info) {
  return info.si_code == SI_TIMER && info.si_timerid == kKnockCookie ? Address::of(info.si_ptr).value() : 0;
}

sockaddr_un socket_name(Word token) {
  constexpr std::string_view kPrefix = "gleaner-";
  sockaddr_un name{AF_UNIX, {}};
  // The leading zero makes it abstract.
  std::to_chars(std::copy(kPrefix.begin(), kPrefix.end(), name.sun_path + 1), std::end(name.sun_path), token, 16);
  return name;
}

long call_back(Word token) {
  // A tool that is suspended must not keep the program stopped.
  constexpr timeval kPatience{2, 0};
  const long socket = raw_syscall(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (socket < 0) return socket;
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO})
    raw_syscall(SYS_setsockopt, socket, SOL_SOCKET, option, &kPatience, sizeof kPatience);
  const sockaddr_un name = socket_name(token);
  const long error = raw_syscall(SYS_connect, socket, &name, sizeof name);
  if (error != 0) raw_syscall(SYS_close, socket);
  return error != 0 ? error : socket;
}

bool peer_may_inspect(long socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  uid_t real = 0, effective = 0, saved = 0;
  if (raw_syscall(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
      raw_syscall(SYS_getresuid, &real, &effective, &saved) != 0)
    return false;
  return peer.uid == 0 || (peer.uid == real && peer.uid == effective && peer.uid == saved &&
                           raw_syscall(SYS_prctl, PR_GET_DUMPABLE) == 1);
}

long write_fully(long descriptor, Range bytes) {
  while (!bytes.empty()) {
    long count = raw_syscall(SYS_sendto, descriptor, bytes.begin.value(), bytes.size(), MSG_NOSIGNAL, nullptr, 0);
    if (count == -ENOTSOCK) {
      rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
      raw_syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, nullptr, &limit);
      const auto end = static_cast<rlim_t>(raw_syscall(SYS_lseek, descriptor, 0, SEEK_CUR)) + bytes.size();
      count = end > limit.rlim_cur ? -EFBIG : raw_syscall(SYS_write, descriptor, bytes.begin.value(), bytes.size());
    }
    if (count < 0 && count != -EINTR) return count;
    bytes.begin += static_cast<Bytes>(std::max(count, 0L));
  }
  return 0;
}

int run_unnoticed(const char* const* arguments, long input, long error) {
  // The environment holds only what the loader needs to find the program's libraries, so the program does not run on
  // the collector.
  constexpr std::string_view kVariable = "LD_LIBRARY_PATH";
  const std::string_view path = trusted_variable(kVariable);
  const std::array<const char*, 2> environment{path.empty() ? nullptr : path.data() - kVariable.size() - 1, nullptr};
  Launch launch{arguments, environment.data(), input, error, {}};
  const int child = plain_clone(wait_for_program, launch.stacks[0].end(), CLONE_VM | CLONE_VFORK, &launch);
  int status = 1;
  while (child > 0 && raw_syscall(SYS_wait4, child, &status, __WCLONE, nullptr) == -EINTR) {
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

}  // namespace gleaner::platform
