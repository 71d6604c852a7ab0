// Things that a process does to itself to make life hard for the runtime. Nothing here allocates.
//
//   fail:NUMBER:ERRNO     a seccomp filter fails that system call when the runtime makes it
//   refuse:NUMBER:ERRNO   the same, whoever makes it
//   no_scan               PAGEMAP_SCAN is unknown, as before Linux 6.7
//   no_threads, no_proc, no_descriptors, not_dumpable, fork, close, dup2, space:MEBIBYTES
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string_view>

#include "platform/x86_64/syscall.hpp"

namespace mishaps {

using gleaner::platform::raw_syscall;

/// The exit status when this machine does not allow the mishap.
inline constexpr int kImpossible = 77;
inline constexpr int kFirstTaken = 3, kLastTaken = 1023;
inline bool took_descriptors = false;

/// Not through libc, whose functions the runtime wraps.
inline void say(const char* text) { raw_syscall(SYS_write, STDOUT_FILENO, text, std::strlen(text)); }

inline void require(bool possible) {
  if (!possible) _exit(kImpossible);
}

struct Span {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};

inline Span runtime_code() {
  Span code;
  const auto visit = [](dl_phdr_info* object, std::size_t /*size*/, void* result) {
    for (int i = 0; i < object->dlpi_phnum && std::strstr(object->dlpi_name, "libgleaner") != nullptr; ++i) {
      const Elf64_Phdr& segment = object->dlpi_phdr[i];
      const std::uintptr_t begin = object->dlpi_addr + segment.p_vaddr;
      if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0)
        *static_cast<Span*>(result) = {begin, begin + segment.p_memsz};
    }
    return 0;
  };
  dl_iterate_phdr(visit, &code);
  if (code.begin == 0) std::abort();
  return code;
}

/// Fails the call, on every thread, if the low half of its word at `offset` in seccomp_data is in `matching`.
inline void filter(unsigned number, unsigned error, unsigned offset = 0, Span matching = {0, ~0U}) {
  const auto first = static_cast<unsigned>(matching.begin);
  const auto width = static_cast<unsigned>(matching.end - matching.begin);
  std::array<sock_filter, 7> program{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4), BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset),
       BPF_STMT(BPF_ALU | BPF_SUB | BPF_K, first), BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, width, 1, 0),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog whole{program.size(), program.data()};
  require(raw_syscall(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  require(raw_syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &whole) == 0);
}

inline void limit(int resource, rlim_t value) {
  const rlimit both{value, value};
  require(setrlimit(resource, &both) == 0);
}

inline void hide_proc() {
  require(raw_syscall(SYS_unshare, CLONE_NEWNS) == 0 || raw_syscall(SYS_unshare, CLONE_NEWUSER | CLONE_NEWNS) == 0);
  require(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
  require(mount("none", "/proc", "tmpfs", MS_RDONLY, nullptr) == 0);
}

inline void take_every_descriptor() {
  const int file = memfd_create("taken", 0);
  for (int number = kFirstTaken; number <= kLastTaken; ++number) require(dup2(file, number) == number);
  took_descriptors = true;
}

inline void continue_in_child() {
  const pid_t child = fork();
  require(child >= 0);
  int status = 0;
  if (child != 0) _exit(waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 1);
}

inline void bring_about(const char* mishap) {
  constexpr unsigned kPagemapScan = 0xc0606610;
  constexpr uid_t kNobody = 65534;
  const std::string_view name(mishap);
  const char* numbers = std::strchr(mishap, ':');
  char* rest = nullptr;
  const auto number = static_cast<unsigned>(numbers != nullptr ? std::strtoul(numbers + 1, &rest, 10) : 0);
  const auto error = static_cast<unsigned>(rest != nullptr && *rest == ':' ? std::strtoul(rest + 1, nullptr, 10) : 0);
  if (name.starts_with("fail:")) filter(number, error, offsetof(seccomp_data, instruction_pointer), runtime_code());
  if (name.starts_with("refuse:")) filter(number, error);
  if (name.starts_with("space:")) limit(RLIMIT_AS, rlim_t{number} << 20);
  if (name == "no_scan") filter(SYS_ioctl, ENOTTY, offsetof(seccomp_data, args[1]), {kPagemapScan, kPagemapScan + 1});
  if (name == "no_threads") {
    for (const unsigned call : {SYS_clone, SYS_clone3}) filter(call, EAGAIN);
  }
  if (name == "no_proc") hide_proc();
  if (name == "no_descriptors") limit(RLIMIT_NOFILE, 3);
  if (name == "not_dumpable") require((getuid() != 0 || setuid(kNobody) == 0) && prctl(PR_SET_DUMPABLE, 0) == 0);
  if (name == "fork") continue_in_child();
  if (name == "close") closefrom(kFirstTaken);
  if (name == "dup2") take_every_descriptor();
}

/// Exits with 1 if a descriptor that the program took was closed, replaced, read or written.
inline void check_aftermath() {
  for (int number = kFirstTaken; took_descriptors && number <= kLastTaken; ++number) {
    if (fcntl(number, F_GETFD) == 0 && fcntl(number, F_GET_SEALS) >= 0 && lseek(number, 0, SEEK_END) == 0) continue;
    say("a descriptor of the program's was touched\n");
    _exit(1);
  }
}

inline int count_mappings() {
  const long maps = raw_syscall(SYS_open, "/proc/thread-self/maps", O_RDONLY);
  std::array<char, 4096> text{};
  int lines = 0;
  for (long size = 0; (size = raw_syscall(SYS_read, maps, text.data(), text.size())) > 0;) {
    for (long i = 0; i < size; ++i) lines += text[i] == '\n' ? 1 : 0;
  }
  return lines;
}

}  // namespace mishaps
