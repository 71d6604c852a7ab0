#include "platform/descriptor.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <cerrno>

#include "platform/text.hpp"
#include "platform/units.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {
namespace {

// The kernel zeroes this page in a child. A process id would not do: a child in a new namespace may have its parent's.
struct alignas(kPageBytes) ForkWitness {
  std::atomic<std::uint64_t> generation;
};
constinit ForkWitness witness{};
constinit std::atomic<std::uint64_t> generations{0};

/// The number is high enough to stay out of the program's way, and low enough to keep the kernel's table small.
int lowest_kept_number() {
  constexpr rlim_t kUsualLimit = 1024;
  constexpr rlim_t kRoom = 16;
  rlimit limit{kUsualLimit, kUsualLimit};
  raw_syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, nullptr, &limit);
  const rlim_t end = std::min(limit.rlim_cur, kUsualLimit);
  return static_cast<int>(end - std::min(kRoom, end / 4));
}

// Once there are threads, growing the descriptor table waits for an RCU grace period: tens of milliseconds, which would
// fall in the first pause. dup3 grows the table before it finds that -1 is not open.
[[gnu::constructor]] void grow_descriptor_table() { raw_syscall(SYS_dup3, -1, lowest_kept_number(), 0); }

}  // namespace

std::uint64_t process_generation() {
  // The accesses are relaxed, since the number publishes no other data.
  std::uint64_t known = witness.generation.load(std::memory_order_relaxed);
  if (known != 0) return known;
  if (raw_syscall(SYS_madvise, &witness, sizeof witness, MADV_WIPEONFORK) != 0) {
    return ~static_cast<std::uint64_t>(raw_syscall(SYS_getpid));
  }
  const std::uint64_t fresh = generations.fetch_add(1, std::memory_order_relaxed) + 1;
  return witness.generation.compare_exchange_strong(known, fresh, std::memory_order_relaxed) ? fresh : known;
}

bool KeptDescriptor::is_same_file() const {
  struct stat file {};
  return number_ >= 0 && raw_syscall(SYS_fstat, number_, &file) == 0 && file.st_dev == device_ && file.st_ino == inode_;
}

int KeptDescriptor::get() const {
  return number_ >= 0 && generation_ == process_generation() && is_same_file() ? number_ : -1;
}

int KeptDescriptor::adopt(long opened) {
  close();
  if (opened < 0) return static_cast<int>(opened);
  if (const long moved = raw_syscall(SYS_fcntl, opened, F_DUPFD_CLOEXEC, lowest_kept_number()); moved >= 0) {
    raw_syscall(SYS_close, opened);
    opened = moved;
  }
  struct stat file {};
  if (const long error = raw_syscall(SYS_fstat, opened, &file); error != 0) {
    raw_syscall(SYS_close, opened);
    return static_cast<int>(error);
  }
  device_ = file.st_dev;
  inode_ = file.st_ino;
  generation_ = process_generation();
  return number_ = static_cast<int>(opened);
}

int KeptDescriptor::get_or_open(const char* path) {
  if (const int number = get(); number >= 0) return number;
  close();  // An inherited descriptor may hold the last number under the limit.
  return adopt(open_for_reading(path));
}

void KeptDescriptor::close() {
  if (is_same_file()) raw_syscall(SYS_close, number_);
  number_ = -1;
}

KeptDescriptor& task_folder() {
  static constinit KeptDescriptor folder;
  return folder;
}

long open_for_reading(const char* path) { return raw_syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC); }

std::string_view read_file(const char* path, std::span<char> buffer) {
  const long file = open_for_reading(path);
  if (file < 0) return {};
  Bytes size = 0;
  while (size < buffer.size()) {
    const long count = raw_syscall(SYS_read, file, buffer.data() + size, buffer.size() - size);
    if (count <= 0) break;
    size += static_cast<Bytes>(count);
  }
  raw_syscall(SYS_close, file);
  return {buffer.data(), size};
}

long append_to_file(const char* path, std::string_view text) {
  // If a redirected standard error were opened anew, it would have an offset of its own, and the program would write
  // over our lines.
  if (std::string_view(path) == "/dev/stderr") return raw_syscall(SYS_write, STDERR_FILENO, text.data(), text.size());
  const long file =
      raw_syscall(SYS_open, path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666);
  if (file < 0) return file;
  const long result = raw_syscall(SYS_write, file, text.data(), text.size());
  raw_syscall(SYS_close, file);
  return result;
}

long working_directory(std::span<char> path) { return raw_syscall(SYS_getcwd, path.data(), path.size()); }

bool for_next_numbered_entries(long folder, FunctionRef<void(int)> visit) {
  alignas(dirent64) std::array<char, 4_KiB> buffer{};
  const long size = raw_syscall(SYS_getdents64, folder, buffer.data(), buffer.size());
  for (long offset = 0; offset < size;) {
    const auto* entry = reinterpret_cast<const dirent64*>(buffer.data() + offset);
    if (entry->d_name[0] != '.') visit(static_cast<int>(leading_number(entry->d_name)));
    offset += entry->d_reclen;
  }
  return size > 0;
}

void for_each_numbered_entry(long folder, FunctionRef<void(int)> visit) {
  raw_syscall(SYS_lseek, folder, 0, SEEK_SET);
  while (for_next_numbered_entries(folder, visit)) {
  }
}

const char* explain_proc_error(long error) {
  switch (-error) {
    case EMFILE:
    case ENFILE:
      return "no file descriptor is free to open /proc";
    case ENOENT:
      return "/proc is not mounted";
    case EACCES:
    case EPERM:
      return "the process may not read its own files in /proc";
    default:
      return "/proc cannot be read";
  }
}

}  // namespace gleaner::platform
