#include "platform/message.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {
namespace {

[[gnu::format(printf, 1, 0)]] void print(const char* format, va_list arguments) {
  char line[640] = "gleaner: ";
  constexpr int kPrefix = sizeof "gleaner: " - 1;
  constexpr int kRoom = sizeof line - kPrefix;
  const int length = kPrefix + std::clamp(std::vsnprintf(line + kPrefix, kRoom, format, arguments), 0, kRoom - 1);
  line[length] = '\n';
  raw_syscall(SYS_write, STDERR_FILENO, line, length + 1);
}

}  // namespace

void warn(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print(format, arguments);
  va_end(arguments);
}

void fatal(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print(format, arguments);
  va_end(arguments);
  std::abort();
}

}  // namespace gleaner::platform
