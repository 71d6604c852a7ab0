#include "platform/error_stream.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <initializer_list>

#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {
namespace {

/// This lies above the descriptors that programs and shell scripts choose by number.
constexpr int kLowestDescriptor = 500;

struct SavedStream {
  long descriptor = -1;
  struct stat file {};
};
constinit SavedStream saved;

}  // namespace

void save_error_stream() {
  if (saved.descriptor >= 0 || raw_syscall(SYS_fstat, STDERR_FILENO, &saved.file) != 0) return;
  saved.descriptor = raw_syscall(SYS_fcntl, STDERR_FILENO, F_DUPFD_CLOEXEC, kLowestDescriptor);
}

long saved_error_stream() {
  for (const long descriptor : {saved.descriptor, long{STDERR_FILENO}}) {
    struct stat file {};
    if (raw_syscall(SYS_fstat, descriptor, &file) != 0) continue;
    if (file.st_dev == saved.file.st_dev && file.st_ino == saved.file.st_ino) return descriptor;
  }
  return -1;
}

void write_to_saved_error_stream(std::string_view text) {
  raw_syscall(SYS_write, saved_error_stream(), text.data(), text.size());
}

}  // namespace gleaner::platform
