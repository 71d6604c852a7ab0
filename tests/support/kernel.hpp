// For tests that need something of the kernel.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace gleaner::test {

/// Asks the kernel, and not the runtime, which could be wrong.
inline bool kernel_tracks_writes() {
  constexpr std::uint64_t kAsynchronousProtection = 1 << 15;
  const auto descriptor = static_cast<int>(syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY));
  uffdio_api api{UFFD_API, kAsynchronousProtection, 0};
  const bool tracks = ioctl(descriptor, UFFDIO_API, &api) == 0;
  close(descriptor);
  return tracks;
}

/// Gives this thread a seccomp filter that kills the process for one system call. Returns whether the kernel took it.
[[nodiscard]] inline bool install_filter_that_kills_for(unsigned call) {
  std::array<sock_filter, 4> code{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{code.size(), code.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

}  // namespace gleaner::test
