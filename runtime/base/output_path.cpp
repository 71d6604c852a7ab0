#include "runtime/base/output_path.hpp"

#include <cstdio>
#include <utility>

#include "platform/descriptor.hpp"
#include "platform/message.hpp"
#include "platform/threads.hpp"

namespace gleaner::runtime {

void OutputPath::set(const char* option, const PathOption& typed) {
  option_ = option;
  if (typed[0] == '\0') return;
  const long directory =
      typed[0] == '/' ? 0 : platform::working_directory(std::span(pattern_).first(pattern_.size() - typed.size()));
  if (directory > 0) {
    literal_ = static_cast<std::size_t>(directory);
    pattern_[literal_ - 1] = '/';
  }
  std::copy(typed.begin(), typed.end(), pattern_.begin() + literal_);
}

OutputPath::Expanded OutputPath::expand() const {
  constexpr std::size_t kLongestId = 12;
  Expanded path{};
  char* next = path.data();
  for (std::size_t at = 0; pattern_[at] != '\0' && next < path.end() - kLongestId; ++at) {
    const bool escape = at >= literal_ && pattern_[at] == '%' && (pattern_[at + 1] == 'p' || pattern_[at + 1] == '%');
    if (escape && pattern_[++at] == 'p') {
      next += std::snprintf(next, kLongestId, "%d", platform::process_id());
    } else {
      *next++ = pattern_[at];
    }
  }
  return path;
}

void OutputPath::append(std::string_view text) {
  const Expanded path = expand();
  const long result = platform::append_to_file(path.data(), text);
  if (result < 0 && !std::exchange(complained_, true)) {
    platform::warn("cannot write %s=%s: %s", option_, path.data(), strerrordesc_np(static_cast<int>(-result)));
  }
}

}  // namespace gleaner::runtime
