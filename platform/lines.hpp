// Reads the kernel's text files a line at a time, however long they are.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "platform/function_ref.hpp"

namespace gleaner::platform {

/// Passes each line from the start of the file, for as long as `visit` gives true. A line is cut off after 4 KiB. Gives
/// false on an error.
bool for_each_line(int file, FunctionRef<bool(std::string_view line)> visit);

/// Gives the number on the line that starts with `key` and a colon.
std::optional<std::uint64_t> number_after(int file, std::string_view key);

inline constexpr const char* kThreadStatus = "/proc/thread-self/status";
/// Gives what `read` finds in /proc/self/status. The file is kept open, so it stays within reach after chroot,
/// though its figures of memory may not once the main thread has exited. The caller must hold the collector lock.
std::optional<std::uint64_t> read_status(FunctionRef<std::optional<std::uint64_t>(int file)> read);
/// The same for the number after `key`.
std::optional<std::uint64_t> status_number(std::string_view key);

}  // namespace gleaner::platform
