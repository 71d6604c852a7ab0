// A file that an option names. It is opened for each write, so the program never sees or closes a descriptor of ours.
#pragma once

#include <climits>
#include <string_view>

#include "runtime/base/options.hpp"

namespace gleaner::runtime {

class OutputPath {
 public:
  using Expanded = std::array<char, PATH_MAX>;

  /// A relative path counts from the present directory, wherever the program goes later.
  void set(const char* option, const PathOption& typed);
  [[nodiscard]] bool is_set() const { return pattern_[0] != '\0'; }
  /// With `%p` replaced by the process id, and `%%` by `%`.
  [[nodiscard]] Expanded expand() const;
  /// In one write. The first failure is reported on standard error.
  void append(std::string_view text);

 private:
  const char* option_ = nullptr;
  /// The part of `pattern_` that is the directory, in which `%` means nothing.
  std::size_t literal_ = 0;
  bool complained_ = false;
  Expanded pattern_{};
};

}  // namespace gleaner::runtime
