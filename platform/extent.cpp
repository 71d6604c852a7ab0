#include "platform/extent.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include "platform/pages.hpp"
#include "platform/seccomp.hpp"
#include "platform/x86_64/syscall.hpp"
#include "platform/x86_64/valgrind.hpp"

namespace gleaner::platform {
namespace {

/// This serves a program whose seccomp filter forbids mprotect, which glibc's first arena does without.
bool replace_with_accessible(Range untouched) {
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  return !seccomp::permits({SYS_mprotect, {untouched.begin.value(), untouched.size(), kAccess}}) &&
         !failed(raw_syscall(SYS_mmap, untouched.begin.value(), untouched.size(), kAccess,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0));
}

}  // namespace

bool address_space_is_scarce() { return address_space_limit() < kAmpleAddressSpace && !valgrind::is_running(); }

Bytes hard_address_space_limit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  raw_syscall(SYS_prlimit64, 0, RLIMIT_AS, nullptr, &limit);
  return limit.rlim_max;
}

bool reserve_exactly(Range range) {
  const Range found = reserve(range.size(), kPageBytes, range.begin);
  if (found != range) unreserve(found);
  return found == range;
}

void unreserve(Range range) {
  if (!range.empty()) raw_syscall(SYS_munmap, range.begin.value(), range.size());
}

void Extent::assign(Range whole, bool reserved) {
  whole_ = whole;
  committed_end_ = whole.begin;
  mapped_end_ = reserved ? whole.end : whole.begin;
}

bool Extent::reserve_through(Address end) {
  const Range more{mapped().end, std::min(end.up(kPageBytes), whole_.end)};
  if (more.empty()) return true;
  if (mapped().empty()) {
    if (!reserve_exactly(more)) return false;
    prefer_huge_pages(more, false);
  } else {
    // The new pages inherit the last one's settings, write tracking included.
    const Address last = more.begin - kPageBytes;
    if (failed(raw_syscall(SYS_mremap, last.value(), kPageBytes, more.end - last, 0))) return false;
  }
  mapped_end_.store(more.end, std::memory_order_release);
  return true;
}

bool Extent::commit_through(Address end) {
  const Range more{committed().end, end.up(kPageBytes)};
  if (more.empty()) return true;
  if (more.end > whole_.end || !reserve_through(more.end + kPageBytes)) return false;
  if (!commit(more) && !replace_with_accessible(more)) return false;
  committed_end_.store(more.end, std::memory_order_release);
  return true;
}

void Extent::give_up_beyond(Bytes margin) {
  // Anything mapped must end in an inaccessible page, for reserve_through().
  const Bytes kept = committed().empty() ? margin : std::max(margin, kPageBytes);
  const Range surplus{committed().end + round_up(kept, kPageBytes), mapped().end};
  if (surplus.empty()) return;
  mapped_end_.store(surplus.begin, std::memory_order_release);
  unreserve(surplus);
}

void Extent::cut_at(Address end) {
  if (end >= committed().end || raw_syscall(SYS_mprotect, end.value(), kPageBytes, PROT_NONE) != 0) return;
  committed_end_.store(end, std::memory_order_release);
  give_up_beyond(0);
}

}  // namespace gleaner::platform
