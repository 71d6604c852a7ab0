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

std::optional<std::uint64_t> number_after(int file, std::string_view key) {
  std::optional<std::uint64_t> number;
  for_each_line(file, [&](std::string_view line) {
    if (take_until(line, ':') == key) number = leading_number(skip_blanks(line));
    return !number;
  });
  return number;
}

std::optional<std::uint64_t> read_status(FunctionRef<std::optional<std::uint64_t>(int)> read) {
  static constinit KeptDescriptor of_process, of_thread;
  if (const auto number = read(of_process.get_or_open("/proc/self/status"))) return number;
  // That file says nothing of memory once the main thread has exited. A thread's file lasts as long as the thread.
  if (!number_after(of_thread.get(), "VmRSS")) of_thread.close();
  return read(of_thread.get_or_open(kThreadStatus));
}

std::optional<std::uint64_t> status_number(std::string_view key) {
  return read_status([key](int file) { return number_after(file, key); });
}

}  // namespace gleaner::platform
