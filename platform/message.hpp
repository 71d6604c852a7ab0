// Messages on standard error, without stdio's locks or buffers.
#pragma once

namespace gleaner::platform {

/// Prints one line that starts with "gleaner: ".
[[gnu::format(printf, 1, 2)]] void warn(const char* format, ...);
/// Prints likewise, and aborts.
[[noreturn, gnu::format(printf, 1, 2)]] void fatal(const char* format, ...);

}  // namespace gleaner::platform
