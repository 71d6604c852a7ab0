#include "platform/plain_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {

PlainFile::~PlainFile() {
  if (descriptor_ >= 0) raw_syscall(SYS_close, descriptor_);
}

PlainFile PlainFile::in_memory() { return PlainFile(raw_syscall(SYS_memfd_create, "gleaner", MFD_CLOEXEC)); }

PlainFile PlainFile::create(const char* path) {
  return PlainFile(raw_syscall(SYS_open, path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
}

const char* PlainFile::failure() const {
  return descriptor_ < 0 ? strerrordesc_np(static_cast<int>(-descriptor_)) : nullptr;
}

bool PlainFile::receive(Range bytes) const {
  return raw_syscall(SYS_read, descriptor_, bytes.begin.value(), bytes.size()) == static_cast<long>(bytes.size());
}

std::string_view PlainFile::read_start(std::span<char> buffer) const {
  const long count = raw_syscall(SYS_pread64, descriptor_, buffer.data(), buffer.size(), 0);
  return {buffer.data(), static_cast<std::size_t>(std::max(count, 0L))};
}

void remove_file(const char* path) { raw_syscall(SYS_unlink, path); }

bool is_executable(const char* path) { return raw_syscall(SYS_access, path, X_OK) == 0; }

void reopen_error_stream(long saved) {
  if (raw_syscall(SYS_fcntl, STDERR_FILENO, F_GETFD) == -EBADF) raw_syscall(SYS_dup2, saved, STDERR_FILENO);
}

}  // namespace gleaner::platform
