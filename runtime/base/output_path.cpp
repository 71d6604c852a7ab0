#include "runtime/base/output_path.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

#include "platform/message.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::runtime {

using platform::raw_syscall;

void OutputPath::set(const char* option, const PathOption& typed) {
  option_ = option;
  if (typed[0] == '\0') return;
  const long directory = typed[0] == '/' ? 0 : raw_syscall(SYS_getcwd, pattern_.data(), pattern_.size() - typed.size());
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
      next += std::snprintf(next, kLongestId, "%d", static_cast<int>(raw_syscall(SYS_getpid)));
    } else {
      *next++ = pattern_[at];
    }
  }
  return path;
}

void OutputPath::append(std::string_view text) {
  const Expanded path = expand();
  // Opened anew, a redirected standard error would have an offset of its own, and the program would write over our
  // lines.
  const bool is_stderr = std::string_view(path.data()) == "/dev/stderr";
  const long file = is_stderr ? STDERR_FILENO
                              : raw_syscall(SYS_open, path.data(),
                                            O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666);
  const long result = file < 0 ? file : raw_syscall(SYS_write, file, text.data(), text.size());
  if (file >= 0 && !is_stderr) raw_syscall(SYS_close, file);
  if (result < 0 && !std::exchange(complained_, true)) {
    platform::warn("cannot write %s=%s: %s", option_, path.data(), strerrordesc_np(static_cast<int>(-result)));
  }
}

}  // namespace gleaner::runtime
