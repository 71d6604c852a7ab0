#include "platform/error_stream.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <initializer_list>

#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {
namespace {

/// Above the descriptors that programs and shell scripts choose by number.
constexpr int kLowestDescriptor = 500;

constinit long saved_descriptor = -1;
constinit struct stat saved_file {};

}  // namespace

void save_error_stream() {
  if (saved_descriptor >= 0 || raw_syscall(SYS_fstat, STDERR_FILENO, &saved_file) != 0) return;
  saved_descriptor = raw_syscall(SYS_fcntl, STDERR_FILENO, F_DUPFD_CLOEXEC, kLowestDescriptor);
}

long saved_error_stream() {
  for (const long descriptor : {saved_descriptor, long{STDERR_FILENO}}) {
    struct stat file {};
    if (raw_syscall(SYS_fstat, descriptor, &file) != 0) continue;
    if (file.st_dev == saved_file.st_dev && file.st_ino == saved_file.st_ino) return descriptor;
  }
  return -1;
}

void write_to_saved_error_stream(std::string_view text) {
  raw_syscall(SYS_write, saved_error_stream(), text.data(), text.size());
}

}  // namespace gleaner::platform
