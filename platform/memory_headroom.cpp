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

/// The number that follows `label` on the first line that starts with it.
std::optional<std::uint64_t> number_in(const KeptDescriptor& file, std::string_view label = {}) {
  std::optional<std::uint64_t> found;
  for_each_line(file.get(), [&](std::string_view line) {
    if (!has_prefix(line, label)) return true;
    line.remove_prefix(label.size());
    if (line != "max") found = leading_number(skip_blanks(line));
    return false;
  });
  return found;
}

class Folder {
 public:
  Folder(const char* root, const char* base, std::string_view top = "", std::string_view path = "") {
    std::snprintf(name_.data(), name_.size(), "%s%s%.*s%.*s", root, base, static_cast<int>(top.size()), top.data(),
                  static_cast<int>(path.size()), path.data());
  }

  void open(const char* name, KeptDescriptor& file) const {
    std::array<char, 640> path;
    std::snprintf(path.data(), path.size(), "%s/%s", name_.data(), name);
    file.adopt(open_for_reading(path.data()));
  }

 private:
  std::array<char, 512> name_;
};

}  // namespace

void MemoryHeadroom::open_files() {
  close();
  const Folder proc(root_, "/proc");
  proc.open("meminfo", machine_);
  KeptDescriptor membership;
  proc.open("self/cgroup", membership);
  for_each_line(membership.get(), [&](std::string_view path) {
    take_until(path, ':');
    const auto* names = std::ranges::find(kHierarchies, take_until(path, ':'), &Hierarchy::controller);
    // A container often mounts its own group as the top, which the last round reads.
    for (bool more = names != kHierarchies.end(); more && count_ < limits_.size();) {
      const Folder group(root_, "/sys/fs/cgroup/", names->controller, path);
      // Of a group's two limits, only the lower is watched.
      Limit& limit = limits_[count_];
      Bytes lowest = kNoLimit;
      const char* lowest_name = nullptr;
      for (const char* name : names->limits) {
        group.open(name, limit.size);
        if (const Bytes size = number_in(limit.size).value_or(kNoLimit); size < lowest) {
          lowest = size;
          lowest_name = name;
        }
        limit.size.close();
      }
      if (lowest_name != nullptr) {
        group.open(lowest_name, limit.size);
        group.open(names->usage, limit.usage);
        group.open("memory.stat", limit.details);
        limit.droppable = names->droppable;
        ++count_;
      }
      const std::size_t slash = path.rfind('/');
      more = slash != std::string_view::npos && path.size() > 1;
      path = {path.data(), more ? slash : 0};
    }
    return true;
  });
  membership.close();
  opened_ = count_open();
  generation_ = process_generation();
}

unsigned MemoryHeadroom::count_open() const {
  unsigned count = machine_.get() >= 0 ? 1 : 0;
  for (const Limit& limit : limits_) {
    for (const KeptDescriptor* file : {&limit.size, &limit.usage, &limit.details}) count += file->get() >= 0 ? 1 : 0;
  }
  return count;
}

void MemoryHeadroom::close() {
  machine_.close();
  for (Limit& limit : limits_) {
    for (KeptDescriptor* file : {&limit.size, &limit.usage, &limit.details}) file->close();
  }
  count_ = 0;
}

Bytes MemoryHeadroom::read() {
  if (generation_ != process_generation() || opened_ == 0 || count_open() != opened_) open_files();
  Bytes least = number_in(machine_, "MemAvailable:").value_or(kNoLimit / 1_KiB) * 1_KiB;
  for (const Limit& limit : std::span(limits_).first(count_)) {
    const Bytes droppable = number_in(limit.details, limit.droppable).value_or(0);
    const Bytes used = saturating_sub(number_in(limit.usage).value_or(0), droppable);
    least = std::min(least, saturating_sub(number_in(limit.size).value_or(kNoLimit), used));
  }
  return least;
}

Bytes memory_headroom() {
  static constinit MemoryHeadroom headroom("");
  return headroom.read();
}

}  // namespace gleaner::platform
