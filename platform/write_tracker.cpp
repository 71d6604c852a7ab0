#include "platform/write_tracker.hpp"

#include <fcntl.h>
#include <linux/ioctl.h>
#include <linux/userfaultfd.h>
#include <sys/resource.h>

#include <atomic>
#include <cerrno>
#include <utility>

#include "platform/descriptor.hpp"
#include "platform/pagemap.hpp"
#include "platform/x86_64/processor.hpp"
#include "platform/x86_64/syscall.hpp"
#include "platform/x86_64/valgrind.hpp"

namespace gleaner::platform::write_tracker {
namespace {

// From Linux 6.7's <linux/userfaultfd.h>.
constexpr std::uint64_t kProtectUnpopulated = 1 << 13, kProtectAsync = 1 << 15;
constexpr int kUserModeOnly = 1;

struct Tracker {
  KeptDescriptor faults;
  bool was_opened = false;
  /// Before Linux 6.11 pages kept their protection bit when the descriptor closed, and then never read as written.
  bool may_find_stale_protection = false;
  /// This goes up before and after pages are protected, so it is odd meanwhile. It is sequentially consistent, so a
  /// PinnedWrite that reads the same even number twice overlapped no protection.
  std::atomic<std::uint64_t> protections{0};
};
constinit Tracker tracker;

uffdio_range to_kernel(Range range) { return {range.begin.value(), range.size()}; }

bool control(unsigned long request, void* argument) {
  const int file = tracker.faults.get();
  return file >= 0 && raw_syscall(SYS_ioctl, file, request, argument) == 0;
}

const char* open_userfaultfd() {
  tracker.faults.close();
  switch (-std::min(0, tracker.faults.adopt(raw_syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | kUserModeOnly)))) {
    case 0:
      break;
    case EMFILE:
    case ENFILE:
      return "no file descriptor is free for userfaultfd";
    case EINVAL:
      return "the kernel is older than Linux 6.7";
    case ENOSYS:
      return "userfaultfd is missing from the kernel or hidden by a seccomp filter";
    default:
      return "userfaultfd is refused, usually by a seccomp filter";
  }
  uffdio_api handshake{UFFD_API, kProtectAsync | kProtectUnpopulated, 0};
  if (!control(UFFDIO_API, &handshake))
    return "userfaultfd lacks asynchronous write protection, which came with Linux 6.7";
  // Nothing is mapped in the first page, so this only asks whether the call is known.
  if (!pagemap::scan_written(Range::sized(Address(), kPageBytes), false, [](Range /*run*/) {})) {
    return "PAGEMAP_SCAN, which came with Linux 6.7, is missing or refused";
  }
  tracker.may_find_stale_protection = std::exchange(tracker.was_opened, true);
  return nullptr;
}

}  // namespace

const char* open() {
  if (valgrind::is_running()) return "Valgrind does not support userfaultfd";
  if (const char* failure = pagemap::open()) return failure;
  if (is_open()) return nullptr;
  const char* failure = open_userfaultfd();
  if (failure != nullptr) tracker.faults.close();
  return failure;
}

bool is_open() { return tracker.faults.get() >= 0; }

bool watch(Range range) {
  if (range.empty()) return true;
  const bool clean_up = tracker.may_find_stale_protection && !written(range, false, [](Range /*run*/) {});
  uffdio_register request{to_kernel(range), UFFDIO_REGISTER_MODE_WP, 0};
  if (!control(UFFDIO_REGISTER, &request)) return false;
  if (clean_up) unprotect(range);
  return true;
}

void unwatch(Range range) {
  uffdio_range request = to_kernel(range);
  control(UFFDIO_UNREGISTER, &request);
}

bool can_report() {
  // The kernel keeps the written state, so a pagemap that was closed and opened again has missed nothing.
  return is_open() && pagemap::open() == nullptr;
}

bool written(Range range, bool protect, FunctionRef<void(Range)> report) {
  if (!can_report()) return false;
  if (protect) ++tracker.protections;
  const bool intact = pagemap::scan_written(range, protect, report);
  if (protect) ++tracker.protections;
  return intact;
}

void unprotect(Range range) {
  uffdio_writeprotect request{to_kernel(range), UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
  control(UFFDIO_WRITEPROTECT, &request);
}

PinnedWrite::PinnedWrite() : protections_(tracker.protections) {}

void PinnedWrite::finish(std::span<const iovec> buffers, long result) const {
  if (result <= 0 || (protections_ % 2 == 0 && tracker.protections == protections_)) return;
  auto left = static_cast<Bytes>(result);
  for (const iovec& buffer : buffers) {
    const Range filled = Range::sized(Address::of(buffer.iov_base), std::min(left, buffer.iov_len));
    left -= filled.size();
    for (Address at = filled.begin; at < filled.end; at = (at + 1).up(kPageBytes)) touch_for_writing(at);
  }
}

void PinnedWrite::finish_call(long number, std::span<const Word, 6> arguments, long result) const {
  if (number == SYS_read || number == SYS_pread64) {
    const iovec only{Address(arguments[1]).as(), arguments[2]};
    finish({&only, 1}, result);
  } else if (number == SYS_readv || number == SYS_preadv || number == SYS_preadv2) {
    finish({Address(arguments[1]).as<const iovec>(), static_cast<unsigned>(arguments[2])}, result);
  }
}

std::optional<std::uint64_t> storage_reads() {
  rusage usage{};
  if (raw_syscall(SYS_getrusage, RUSAGE_SELF, &usage) != 0) return {};
  return usage.ru_inblock;
}

Range range_claimed_by_ioctl(unsigned long request, const void* argument) {
  // The kernel takes 32 bits of the request, and callers often pass it sign-extended.
  if (static_cast<unsigned>(request) != UFFDIO_REGISTER || !pagemap::can_read(Address::of(argument).down(kPageBytes)))
    return {};
  const uffdio_range& range = static_cast<const uffdio_register*>(argument)->range;
  return Range::sized(Address(range.start), range.len);
}

}  // namespace gleaner::platform::write_tracker
