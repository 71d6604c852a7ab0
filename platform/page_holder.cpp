#include "platform/page_holder.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <array>

#include "platform/message.hpp"
#include "platform/own_memory.hpp"
#include "platform/pagemap.hpp"
#include "platform/pages.hpp"
#include "platform/x86_64/processor.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {
namespace {

/// A write to a page that is absent, or shared with a file or another process, would go to a new page, and not to the
/// one that is held.
void make_private(Range pages) {
  for (Address page = pages.begin; page < pages.end; page += kPageBytes) touch_for_writing(page);
}

void carry_over(Range pages, Address expected, Address old) {
  if (std::memcmp(old.as(), expected.as(), pages.size()) == 0) return;
  for (Bytes at = 0; at < pages.size(); ++at) {
    char before = expected.as<char>()[at];
    // A byte that the kernel has written again since, in the new page, stays.
    if (const char written = old.as<char>()[at]; written != before)
      __atomic_compare_exchange_n((pages.begin + at).as<char>(), &before, written, false, __ATOMIC_RELAXED,
                                  __ATOMIC_RELAXED);
  }
}

/// Gives false if the kernel does not say which pages were written.
bool for_each_written_page(Range range, FunctionRef<void(Address)> visit) {
  return pagemap::open() == nullptr && pagemap::read_private(range, [&](Range run, bool /*present*/) {
           for (Address page = run.begin; page < run.end; page += kPageBytes) visit(page);
         });
}

}  // namespace

bool PageHolder::open() {
  if (is_open()) return true;
  std::array<int, 2> ends{-1, -1};
  if (raw_syscall(SYS_pipe2, ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return false;
  reader_.adopt(ends[0]);
  const int pipe = writer_.adopt(ends[1]);
  raw_syscall(SYS_fcntl, pipe, F_SETPIPE_SZ, kMostHeld);
  const long size = raw_syscall(SYS_fcntl, pipe, F_GETPIPE_SZ);
  const iovec nothing{};
  if (size < static_cast<long>(kLeastHeld) || raw_syscall(SYS_vmsplice, pipe, &nothing, 1, 0) != 0) {
    close();
    return false;
  }
  capacity_ = std::min(static_cast<Bytes>(size), kMostHeld);
  if (!old_) old_ = Address::of(own_allocate(kMostHeld));
  return true;
}

void PageHolder::close() {
  reader_.close();
  writer_.close();
}

void PageHolder::drain(Bytes size) const {
  if (raw_syscall(SYS_read, reader_.get(), old_.value(), size) != static_cast<long>(size))
    fatal("the pages that were held in a pipe cannot be read back");
}

bool PageHolder::replace(Range pages, Address expected, FunctionRef<bool()> install) {
  make_private(pages);
  const iovec wanted{pages.begin.as(), pages.size()};
  const long held = raw_syscall(SYS_vmsplice, writer_.get(), &wanted, 1, SPLICE_F_NONBLOCK);
  if (held <= 0) return false;
  const bool installed = static_cast<Bytes>(held) == pages.size() && install();
  drain(static_cast<Bytes>(held));
  if (installed) carry_over(pages, expected, old_);
  return installed;
}

void drop_page_table(Range stretch, FunctionRef<Address(Address)> read_page) {
  constexpr int kKeepingSource = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;
  bool written = false;
  if (!for_each_written_page(stretch, [&](Address) { written = true; }) || written) return;
  const Range aside = reserve(stretch.size(), kHugePageBytes);
  if (aside.empty()) return;
  const Bytes size = stretch.size();
  if (!failed(raw_syscall(SYS_mremap, stretch.begin.value(), size, size, kKeepingSource, aside.begin.value()))) {
    const auto carry = [&](Address old) {
      const Address page = stretch.begin + (old - aside.begin);
      const Address expected = read_page(page);
      if (!expected) fatal("the swap file cannot be read");
      carry_over(Range::sized(page, kPageBytes), expected, old);
    };
    if (!for_each_written_page(aside, carry)) {
      for (Address old = aside.begin; old < aside.end; old += kPageBytes) carry(old);
    }
  }
  raw_syscall(SYS_munmap, aside.begin.value(), size);
}

}  // namespace gleaner::platform
