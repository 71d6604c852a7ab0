#include "platform/async_io.hpp"

#include <fcntl.h>

#include <limits>

#include "platform/descriptor.hpp"
#include "platform/lines.hpp"
#include "platform/mappings.hpp"
#include "platform/spare_descriptor.hpp"
#include "platform/text.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {
namespace {

constexpr unsigned kAllBatches = std::numeric_limits<unsigned>::max();

bool is_ring(long folder, int descriptor) {
  std::array<char, kIoUringName.size() + 1> target{};
  const long size =
      raw_syscall(SYS_readlinkat, folder, NumberedPath("", descriptor).c_str(), target.data(), target.size());
  return size > 0 && std::string_view(target.data(), static_cast<Bytes>(size)) == kIoUringName;
}

/// The line for pins comes before that for resident memory, unless the kernel does not count them.
std::optional<std::uint64_t> read_pins(int status) {
  std::optional<std::uint64_t> kibibytes;
  for_each_line(status, [&](std::string_view line) {
    const std::string_view key = take_until(line, ':');
    if (key == "VmPin") kibibytes = leading_number(skip_blanks(line));
    if (key == "VmRSS") kibibytes = 0;
    return key != "VmPin" && key != "VmRSS";
  });
  return kibibytes;
}

}  // namespace

void AsyncIo::survey() { survey_from(0, kAllBatches); }

// The second batch shows a process with few descriptors that it has reached the end.
void AsyncIo::survey_next_part() { position_ = survey_from(position_, 2); }

long AsyncIo::survey_from(long position, unsigned most_batches) {
  rings_.clear();
  direct_ = false;
  const long folder = open_for_reading("/proc/thread-self/fd");
  known_ = folder >= 0;
  if (!known_) return position;
  const auto look_at = [&](int descriptor) {
    const long flags = raw_syscall(SYS_fcntl, descriptor, F_GETFL);
    if (flags < 0) return;
    direct_ |= (flags & O_DIRECT) != 0;
    if ((flags & O_ACCMODE) == O_RDWR && is_ring(folder, descriptor)) rings_.push_back(descriptor);
  };
  if (raw_syscall(SYS_lseek, folder, position, SEEK_SET) < 0) most_batches = kAllBatches;
  while (most_batches != 0 && for_next_numbered_entries(folder, look_at)) --most_batches;
  const long next = most_batches == 0 ? raw_syscall(SYS_lseek, folder, 0, SEEK_CUR) : 0;
  raw_syscall(SYS_close, folder);
  return next;
}

AsyncIo::Rings AsyncIo::look_at_rings(FunctionRef<void(Range)> registered) {
  Rings rings{known_, known_, known_};
  for (const int ring : rings_) {
    const long file = open_for_reading(NumberedPath("/proc/thread-self/fdinfo/", ring).c_str());
    std::optional<std::uint64_t> submitted, started, completed, unlisted;
    std::uint32_t polling = 0;
    for_each_line(static_cast<int>(file), [&](std::string_view line) {
      if (has_prefix(skip_blanks(line), "op=")) ++polling;  // Each entry of the PollList starts like this.
      const std::string_view key = take_until(line, ':');
      line = skip_blanks(line);
      if (key == "SqTail") submitted = leading_number(line);
      if (key == "SqHead") started = leading_number(line);
      if (key == "CqTail") completed = leading_number(line);
      // A file that is registered need have no descriptor, so its flags are unknown.
      if (key == "UserFiles") direct_ |= leading_number(line) != 0;
      if (key == "UserBufs") unlisted = leading_number(line);
      const bool is_buffer = unlisted > 0 && (has_prefix(line, "0x") || has_prefix(line, "<none>"));
      if (is_buffer) --*unlisted;
      if (is_buffer && has_prefix(line, "0x")) {
        take_until(line, 'x');
        const Address start(leading_number<16>(take_until(line, '/')));
        registered(Range::sized(start, leading_number(line)));
      }
      return true;
    });
    rings.are_idle &= submitted && submitted == started && submitted == completed;
    rings.only_poll &= submitted && completed && submitted == started &&
                       static_cast<std::uint32_t>(*submitted - *completed) == polling;
    rings.are_listed &= unlisted == 0;
    if (file >= 0) raw_syscall(SYS_close, file);
  }
  return rings;
}

std::optional<Bytes> pinned_bytes() {
  std::optional<Bytes> kibibytes = read_status([](int file) { return read_pins(file); });
  const auto read_again = [&](int file) {
    kibibytes = read_pins(file);
    return 0L;
  };
  if (!kibibytes) with_spare_descriptor(kThreadStatus, read_again);
  return kibibytes ? std::optional(*kibibytes * 1_KiB) : std::nullopt;
}

}  // namespace gleaner::platform
