// How much more memory the process can take before the machine or one of its cgroups runs out.
#pragma once

#include <array>

#include "platform/descriptor.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

/// It keeps its files open. To open them for each reading would take the lowest free descriptor while the program runs,
/// and the program may be counting on that number. So a group that gets its first limit later goes unnoticed.
class MemoryHeadroom {
 public:
  /// `root` comes before /proc and /sys in each path.
  constexpr explicit MemoryHeadroom(const char* root) : root_(root) {}

  /// Cached files that are not in use count as free.
  Bytes read();
  void close();

 private:
  struct Limit {
    KeptDescriptor size, usage, details;
    /// The line of `details` that gives the cache which the kernel can drop.
    std::string_view droppable;
  };

  void open_files();
  [[nodiscard]] unsigned count_open() const;

  const char* root_;
  KeptDescriptor machine_;
  /// These are of the nearest groups that have one.
  std::array<Limit, 4> limits_{};
  std::size_t count_ = 0;
  unsigned opened_ = 0;
  std::uint64_t generation_ = 0;
};

/// Reads the process's own. Callers serialise their calls.
Bytes memory_headroom();

}  // namespace gleaner::platform
