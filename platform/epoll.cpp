#include "platform/epoll.hpp"

#include <cerrno>

#include "platform/descriptor.hpp"
#include "platform/text.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {
namespace {

bool is_epoll(long folder, int descriptor) {
  constexpr std::string_view kName = "anon_inode:[eventpoll]";
  std::array<char, kName.size()> target{};
  raw_syscall(SYS_readlinkat, folder, NumberedPath("", descriptor).c_str(), target.data(), target.size());
  return kName == std::string_view(target.data(), target.size());
}

void visit_line(std::string_view line, FunctionRef<void(Word)> visit) {
  constexpr std::string_view kLabel = "data:";
  const std::size_t label = line.find(kLabel);
  if (label == std::string_view::npos) return;
  line.remove_prefix(label + kLabel.size());
  visit(leading_number<16>(skip_blanks(line)));
}

bool read_values(int descriptor, FunctionRef<void(Word)> visit) {
  const long file = open_for_reading(NumberedPath("/proc/thread-self/fdinfo/", descriptor).c_str());
  if (file < 0) return file == -ENOENT;
  std::array<char, 8_KiB> buffer{};
  Bytes kept = 0;
  long count = 0;
  while ((count = raw_syscall(SYS_read, file, buffer.data() + kept, buffer.size() - kept)) > 0) {
    std::string_view text(buffer.data(), kept + static_cast<Bytes>(count));
    while (text.find('\n') != std::string_view::npos) visit_line(take_until(text, '\n'), visit);
    kept = text.size();
    std::memmove(buffer.data(), text.data(), kept);
  }
  raw_syscall(SYS_close, file);
  return count == 0;
}

}  // namespace

bool for_each_epoll_value(FunctionRef<void(Word)> visit) {
  const long folder = open_for_reading("/proc/thread-self/fd");
  if (folder < 0) return false;
  bool complete = true;
  for_each_numbered_entry(folder, [&](int descriptor) {
    if (is_epoll(folder, descriptor) && !read_values(descriptor, visit)) complete = false;
  });
  raw_syscall(SYS_close, folder);
  return complete;
}

}  // namespace gleaner::platform
