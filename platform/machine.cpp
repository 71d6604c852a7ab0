#include "platform/machine.hpp"

#include <sys/sysinfo.h>

#include <array>
#include <bit>
#include <cstdio>

#include "platform/descriptor.hpp"
#include "platform/extent.hpp"
#include "platform/pages.hpp"
#include "platform/text.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {
namespace {

// These calls may come from the first malloc on a small stack, so buffers are modest.
using Path = std::array<char, 512>;

bool lists(std::string_view controllers, std::string_view wanted) {
  while (!controllers.empty()) {
    if (take_until(controllers, ',') == wanted) return true;
  }
  return false;
}

template <class Limit>
void tighten(Limit& limit, std::uint64_t value) {
  if (value != 0 && (limit == 0 || value < limit)) limit = static_cast<Limit>(value);
}

/// One directory of one hierarchy under /sys/fs/cgroup.
struct Group {
  const char* root;
  std::string_view controllers;  // This is empty for version 2.
  std::string_view path;

  /// Gives the first two numbers in a file. "max", -1 and a missing file give zero.
  [[nodiscard]] std::array<std::uint64_t, 2> numbers(const char* file) const {
    Path name;
    std::snprintf(name.data(), name.size(), "%s/sys/fs/cgroup/%.*s%.*s/%s", root, static_cast<int>(controllers.size()),
                  controllers.data(), static_cast<int>(path.size()), path.data(), file);
    std::array<char, 64> buffer;
    std::string_view text = read_file(name.data(), buffer);
    const std::uint64_t first = leading_number(take_until(text, ' '));
    return {first, leading_number(text)};
  }

  void tighten_limits(CgroupLimits& limits) const {
    constexpr Bytes kUnlimitedFrom = Bytes{1} << 60;  // Version 1 gives a huge number for no limit.
    std::array<std::uint64_t, 2> share{};
    if (controllers.empty()) {
      tighten(limits.memory, numbers("memory.max")[0]);
      tighten(limits.memory, numbers("memory.high")[0]);
      share = numbers("cpu.max");
    }
    if (lists(controllers, "memory")) {
      if (const Bytes limit = numbers("memory.limit_in_bytes")[0]; limit < kUnlimitedFrom)
        tighten(limits.memory, limit);
    }
    if (lists(controllers, "cpu")) share = {numbers("cpu.cfs_quota_us")[0], numbers("cpu.cfs_period_us")[0]};
    if (const auto [quota, period] = share; period != 0) tighten(limits.processors, (quota + period - 1) / period);
  }
};

}  // namespace

CgroupLimits cgroup_limits(const char* root) {
  CgroupLimits limits;
  Path name;
  std::snprintf(name.data(), name.size(), "%s/proc/self/cgroup", root);
  std::array<char, 3072> buffer;
  std::string_view text = read_file(name.data(), buffer);
  if (text.empty()) text = "0::/\n1:memory:/\n2:cpu:/";
  while (!text.empty()) {
    std::string_view line = take_until(text, '\n');
    take_until(line, ':');
    const std::string_view controllers = take_until(line, ':');
    // A container often mounts its own group as the top, where the last step finds it.
    for (Group group{root, controllers, line};;) {
      group.tighten_limits(limits);
      const std::size_t slash = group.path.rfind('/');
      if (slash == std::string_view::npos || group.path.size() == 1) break;
      group.path = {group.path.data(), slash};
    }
  }
  return limits;
}

unsigned usable_processors() {
  std::array<Word, 128> mask{};
  raw_syscall(SYS_sched_getaffinity, 0, sizeof mask, mask.data());
  unsigned count = 0;
  for (const Word word : mask) count += static_cast<unsigned>(std::popcount(word));
  if (count > 1) tighten(count, cgroup_limits().processors);
  return std::max(count, 1U);
}

Bytes physical_memory() {
  struct sysinfo machine {};
  // With no answer, only a failed allocation can tell.
  return raw_syscall(SYS_sysinfo, &machine) == 0 ? machine.totalram * machine.mem_unit : 64_GiB;
}

Bytes usable_memory() {
  Bytes memory = physical_memory();
  tighten(memory, cgroup_limits().memory);
  // The heap's tables and the program's own mappings count toward RLIMIT_AS too.
  if (address_space_is_scarce()) tighten(memory, address_space_limit() / 4 * 3);
  return memory;
}

Bytes resident_bytes() {
  std::array<char, 128> buffer;
  std::string_view text = read_file("/proc/thread-self/statm", buffer);
  take_until(text, ' ');
  return leading_number(text) * kPageBytes;
}

}  // namespace gleaner::platform
