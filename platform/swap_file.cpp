#include "platform/swap_file.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cinttypes>
#include <climits>
#include <cstdio>

#include "platform/message.hpp"
#include "platform/own_memory.hpp"
#include "platform/pagemap.hpp"
#include "platform/pages.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {
namespace {

/// A part is as large as the half of the heap in which malloc blocks lie.
constexpr Bytes kPartBytes = 256_GiB;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr int kPrivate = MAP_PRIVATE | MAP_NORESERVE;

long open_unlinked(const char* folder) {
  constexpr int kFlags = O_RDWR | O_EXCL | O_CLOEXEC;
  const long unnamed = raw_syscall(SYS_openat, AT_FDCWD, folder, kFlags | O_TMPFILE, 0600);
  if (unnamed != -EOPNOTSUPP) return unnamed;
  // The overlay file systems of many containers lack O_TMPFILE.
  std::array<char, PATH_MAX + 32> path;
  std::snprintf(path.data(), path.size(), "%s/gleaner-%016" PRIx64, folder, random_word());
  const long named = raw_syscall(SYS_openat, AT_FDCWD, path.data(), kFlags | O_CREAT, 0600);
  if (named >= 0) raw_syscall(SYS_unlinkat, AT_FDCWD, path.data(), 0);
  return named;
}

const char* judge_file_system(int file) {
  constexpr long kSmb2 = 0xfe534d42, kCifs = 0xff534d42, kFuse = 0x65735546, kCeph = 0x00c36400;
  struct statfs system {};
  if (const long error = raw_syscall(SYS_fstatfs, file, &system)) return strerrordesc_np(static_cast<int>(-error));
  switch (system.f_type) {
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
      return "it is in memory, not on a disk";
    case NFS_SUPER_MAGIC:
    case kSmb2:
    case kCifs:
    case kCeph:
    case kFuse:
      // These report a full disk only after the write has returned.
      return "it is not on a local disk";
    default:
      break;
  }
  const long trial = raw_syscall(SYS_mmap, 0, kPageBytes, kReadWrite, kPrivate, file, 0);
  if (failed(trial)) return "its files cannot be mapped";
  raw_syscall(SYS_munmap, trial, kPageBytes);
  return nullptr;
}

/// Gives zero or a negated errno.
long transfer(long call, int file, Range memory, Bytes offset) {
  while (!memory.empty()) {
    const long count = raw_syscall(call, file, memory.begin.value(), memory.size(), offset);
    if (count <= 0) return count == 0 ? -EIO : count;
    memory.begin += static_cast<Bytes>(count);
    offset += static_cast<Bytes>(count);
  }
  return 0;
}

bool map_at(Range pages, int protection, int flags, int file, Bytes offset) {
  return !failed(raw_syscall(SYS_mmap, pages.begin.value(), pages.size(), protection, flags | MAP_FIXED, file, offset));
}

}  // namespace

bool ForkWatch::Token::issue() {
  if (!page) page = Address::of(own_allocate(kPageBytes));
  const int opened = file.adopt(raw_syscall(SYS_memfd_create, "gleaner-forks", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  return opened >= 0 && map_at(Range::sized(page, kPageBytes), PROT_NONE, MAP_SHARED, opened, 0);
}

void ForkWatch::Token::withdraw() const {
  // If this fails the token stays mapped, and passes for a copy's.
  map_at(Range::sized(page, kPageBytes), PROT_NONE, kPrivate | MAP_ANONYMOUS, -1, 0);
}

bool ForkWatch::Token::is_mapped_anywhere() const {
  return raw_syscall(SYS_fcntl, file.get(), F_ADD_SEALS, F_SEAL_WRITE) != 0;
}

void ForkWatch::start() {
  // Tokens that were inherited stay mapped, for the parent to see.
  current_.page = previous_.page = {};
  previous_.file.close();
  previous_is_out_ = !current_.issue();
}

bool ForkWatch::has_copies() {
  if (previous_is_out_ && previous_.is_mapped_anywhere()) return true;
  previous_is_out_ = false;
  if (!previous_.issue()) return true;
  std::swap(current_, previous_);
  previous_.withdraw();
  previous_is_out_ = previous_.is_mapped_anywhere();
  if (!previous_is_out_) previous_.file.close();
  return previous_is_out_;
}

const char* SwapFile::create(const char* folder) {
  const long opened = open_unlinked(folder);
  if (opened < 0) return strerrordesc_np(static_cast<int>(-opened));
  if (const char* refusal = judge_file_system(static_cast<int>(opened))) {
    raw_syscall(SYS_close, opened);
    return refusal;
  }
  if (const int kept = file_.adopt(opened); kept < 0) return strerrordesc_np(-kept);
  origin_ = 0;
  forks_.start();
  return nullptr;
}

bool SwapFile::take_part_of_inherited() {
  const int inherited = file_.get_even_if_inherited();
  if (inherited < 0) return false;
  // The processes share the descriptor's position, which nothing else uses. Each step gives a different number.
  const long part = raw_syscall(SYS_lseek, inherited, 1, SEEK_CUR);
  if (part <= 0 || file_.adopt(raw_syscall(SYS_fcntl, inherited, F_DUPFD_CLOEXEC, 0)) < 0) return false;
  origin_ = static_cast<Bytes>(part) * kPartBytes;
  forks_.start();
  return true;
}

long SwapFile::write(Range from, Bytes offset) const {
  // Past this limit the kernel would send SIGXFSZ.
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  raw_syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, nullptr, &limit);
  if (origin_ + offset + from.size() > limit.rlim_cur) return -EFBIG;
  return transfer(SYS_pwrite64, file_.get(), from, origin_ + offset);
}

bool SwapFile::read(Bytes offset, Range into) const {
  return transfer(SYS_pread64, file_.get(), into, origin_ + offset) == 0;
}

bool SwapFile::map_over(Range pages, Bytes offset) const {
  if (map_at(pages, kReadWrite, kPrivate, file_.get(), origin_ + offset)) return true;
  // A kernel that is short of memory may fail after it has unmapped the old pages.
  if (!pagemap::can_read(pages.begin) && !(map_fresh(pages) && read(offset, pages)))
    fatal("the kernel unmapped the heap at %p, and has no memory to map it again", pages.begin.as());
  return false;
}

void SwapFile::erase(Bytes offset, Bytes size) const {
  raw_syscall(SYS_fallocate, file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, origin_ + offset, size);
}

Bytes SwapFile::size_on_disk() const {
  constexpr Bytes kSectorBytes = 512;
  struct stat file {};
  raw_syscall(SYS_fstat, file_.get(), &file);
  return static_cast<Bytes>(file.st_blocks) * kSectorBytes;
}

Bytes SwapFile::free_space() const {
  struct statfs system {};
  raw_syscall(SYS_fstatfs, file_.get(), &system);
  return system.f_bavail * static_cast<Bytes>(system.f_bsize);
}

bool map_fresh(Range pages) {
  if (!map_at(pages, kReadWrite, kPrivate | MAP_ANONYMOUS, -1, 0)) return false;
  prefer_huge_pages(pages, false);  // The pages merge with their neighbours only if this setting is the same.
  return true;
}

Replacement::Replacement(Bytes size) {
  const long start = raw_syscall(SYS_mmap, 0, size, kReadWrite, kPrivate | MAP_ANONYMOUS, -1, 0);
  if (!failed(start)) left_ = Range::sized(Address(static_cast<Word>(start)), size);
}

Replacement::~Replacement() {
  if (!left_.empty()) raw_syscall(SYS_munmap, left_.begin.value(), left_.size());
}

bool Replacement::move_over(Range pages, Address contents) {
  constexpr int kFlags = MREMAP_MAYMOVE | MREMAP_FIXED;
  const Bytes size = pages.size();
  if (left_.size() < size) return false;
  std::memcpy(left_.begin.as(), contents.as(), size);
  if (failed(raw_syscall(SYS_mremap, left_.begin.value(), size, size, kFlags, pages.begin.value()))) return false;
  left_.begin += size;
  return true;
}

}  // namespace gleaner::platform
