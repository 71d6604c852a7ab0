#include "platform/memory_headroom.hpp"

#include <array>
#include <cstdio>
#include <optional>

#include "platform/descriptor.hpp"
#include "platform/lines.hpp"
#include "platform/text.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {
namespace {

constexpr Bytes kNoLimit = Bytes{1} << 60;

/// The names that one version of cgroups gives to its memory files.
struct Hierarchy {
  std::string_view controller;
  std::array<const char*, 2> limits;
  const char* usage;
  std::string_view droppable;
};
constexpr std::array<Hierarchy, 2> kHierarchies{
    {{"", {"memory.max", "memory.high"}, "memory.current", "inactive_file "},
     {"memory",
      {"memory.limit_in_bytes", "memory.memsw.limit_in_bytes"},
      "memory.usage_in_bytes",
      "total_inactive_file "}}};

class Folder {
 public:
  Folder(const char* root, const char* base, std::string_view top = "", std::string_view path = "") {
    std::snprintf(name_.data(), name_.size(), "%s%s%.*s%.*s", root, base, static_cast<int>(top.size()), top.data(),
                  static_cast<int>(path.size()), path.data());
  }

  void for_each_line_of(const char* file, FunctionRef<bool(std::string_view)> visit) const {
    std::array<char, 640> path;
    std::snprintf(path.data(), path.size(), "%s/%s", name_.data(), file);
    const long opened = open_for_reading(path.data());
    if (opened < 0) return;
    for_each_line(static_cast<int>(opened), visit);
    raw_syscall(SYS_close, opened);
  }

  /// The number that follows `label` on the first line that starts with it.
  [[nodiscard]] std::optional<std::uint64_t> number(const char* file, std::string_view label = {}) const {
    std::optional<std::uint64_t> found;
    for_each_line_of(file, [&](std::string_view line) {
      if (!has_prefix(line, label)) return true;
      line.remove_prefix(label.size());
      if (line != "max") found = leading_number(skip_blanks(line));
      return false;
    });
    return found;
  }

 private:
  std::array<char, 512> name_;
};

Bytes headroom_of(const Folder& group, const Hierarchy& names) {
  Bytes limit = kNoLimit;
  for (const char* file : names.limits) limit = std::min(limit, group.number(file).value_or(kNoLimit));
  if (limit == kNoLimit) return limit;
  const Bytes usage = group.number(names.usage).value_or(0);
  return saturating_sub(limit, saturating_sub(usage, group.number("memory.stat", names.droppable).value_or(0)));
}

}  // namespace

Bytes memory_headroom(const char* root) {
  const Folder proc(root, "/proc");
  Bytes least = proc.number("meminfo", "MemAvailable:").value_or(kNoLimit / 1_KiB) * 1_KiB;
  proc.for_each_line_of("self/cgroup", [&](std::string_view path) {
    take_until(path, ':');
    const auto* names = std::ranges::find(kHierarchies, take_until(path, ':'), &Hierarchy::controller);
    // A container often mounts its own group as the top, which the last round reads.
    for (bool more = names != kHierarchies.end(); more;) {
      least = std::min(least, headroom_of(Folder(root, "/sys/fs/cgroup/", names->controller, path), *names));
      const std::size_t slash = path.rfind('/');
      more = slash != std::string_view::npos && path.size() > 1;
      path = {path.data(), more ? slash : 0};
    }
    return true;
  });
  return least;
}

}  // namespace gleaner::platform
