// Reads the kernel's version, for working around kernel bugs that no probe can detect.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

namespace gleaner::platform {

struct KernelVersion {
  std::uint64_t major, minor, patch;
  constexpr auto operator<=>(const KernelVersion&) const = default;
};

/// `release` is what uname gives. Ubuntu's always has a zero for the patch level, and its `signature` ends with the
/// true version. What cannot be read counts as zero.
KernelVersion parse_kernel_version(std::string_view release, std::string_view signature);
KernelVersion running_kernel();

}  // namespace gleaner::platform
