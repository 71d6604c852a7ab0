#include "platform/kernel_version.hpp"

#include <sys/utsname.h>

#include "platform/descriptor.hpp"
#include "platform/text.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {
namespace {

KernelVersion parse(std::string_view text) {
  text = take_until(text, '-');
  const auto next = [&] { return leading_number(take_until(text, '.')); };
  return {next(), next(), next()};
}

}  // namespace

KernelVersion parse_kernel_version(std::string_view release, std::string_view signature) {
  const KernelVersion named = parse(release);
  signature.remove_prefix(signature.rfind(' ') + 1);
  const KernelVersion upstream = parse(signature);
  return upstream.major == named.major && upstream.minor == named.minor ? upstream : named;
}

KernelVersion running_kernel() {
  utsname system{};
  raw_syscall(SYS_uname, &system);
  std::array<char, 128> signature{};
  return parse_kernel_version(system.release, read_file("/proc/version_signature", signature));
}

}  // namespace gleaner::platform
