#include "platform/locked_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "platform/tool_link.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {

LockedFile::LockedFile(const char* path)
    : file_(raw_syscall(SYS_open, path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666)),
      error_(std::min(file_, 0L)) {
  struct stat status {};
  if (error_ == 0 && (raw_syscall(SYS_fstat, file_, &status) != 0 || !S_ISREG(status.st_mode))) error_ = -ESPIPE;
  if (error_ == 0) raw_syscall(SYS_flock, file_, LOCK_EX);
}

LockedFile::~LockedFile() {
  if (error_ == 0) raw_syscall(SYS_flock, file_, LOCK_UN);  // A child may have inherited the descriptor.
  if (file_ >= 0) raw_syscall(SYS_close, file_);
}

void LockedFile::read_start(std::span<char> buffer) const {
  raw_syscall(SYS_pread64, file_, buffer.data(), buffer.size(), 0);
}

void LockedFile::truncate(long size) const { raw_syscall(SYS_ftruncate, file_, size); }

long LockedFile::seek_from_end(std::size_t distance) const {
  return raw_syscall(SYS_lseek, file_, -static_cast<long>(distance), SEEK_END);
}

long LockedFile::write(std::string_view text) const {
  return write_fully(file_, Range::sized(Address::of(text.data()), text.size()));
}

void LockedFile::write_at(long position, std::string_view text) const {
  raw_syscall(SYS_pwrite64, file_, text.data(), text.size(), position);
}

}  // namespace gleaner::platform
