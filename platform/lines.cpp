#include "platform/lines.hpp"

#include <array>

#include "platform/descriptor.hpp"
#include "platform/text.hpp"
#include "platform/units.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {

bool for_each_line(int file, FunctionRef<bool(std::string_view)> visit) {
  std::array<char, 4_KiB> chunk;
  std::array<char, 4_KiB> line;
  Bytes length = 0;
  for (Bytes offset = 0;;) {
    const long count = raw_syscall(SYS_pread64, file, chunk.data(), chunk.size(), offset);
    if (count <= 0) return count == 0;
    offset += static_cast<Bytes>(count);
    for (const char next : std::string_view(chunk.data(), static_cast<Bytes>(count))) {
      if (next != '\n' && length < line.size()) line[length++] = next;
      if (next == '\n' && !visit({line.data(), std::exchange(length, 0)})) return true;
    }
  }
}

std::optional<std::uint64_t> status_number(std::string_view key) {
  static constinit KeptDescriptor status;
  std::optional<std::uint64_t> number;
  const auto find = [&](std::string_view line) {
    if (take_until(line, ':') == key) number = leading_number(skip_blanks(line));
    return !number;
  };
  for_each_line(status.get_or_open("/proc/self/status"), find);
  if (number) return number;
  // That file says nothing of memory once the main thread has exited.
  if (const long own = open_for_reading("/proc/thread-self/status"); own >= 0) {
    for_each_line(static_cast<int>(own), find);
    raw_syscall(SYS_close, own);
  }
  return number;
}

}  // namespace gleaner::platform
