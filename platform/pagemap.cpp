#include "platform/pagemap.hpp"

#include <linux/futex.h>
#include <linux/ioctl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <span>

#include "platform/descriptor.hpp"
#include "platform/kernel_version.hpp"
#include "platform/seccomp.hpp"
#include "platform/x86_64/syscall.hpp"
#include "platform/x86_64/valgrind.hpp"

namespace gleaner::platform::pagemap {
namespace {

// PAGEMAP_SCAN, from Linux 6.7's <linux/fs.h>, which older systems lack.
struct ScanRequest {
  std::uint64_t size = sizeof(ScanRequest);
  std::uint64_t flags = 0;
  std::uint64_t start = 0, end = 0, walk_end = 0;
  std::uint64_t runs = 0, run_capacity = 0, max_pages = 0;
  std::uint64_t inverted = 0, required = 0, any_of = 0, returned = 0;
};
struct ScanRun {
  Range range;
  std::uint64_t categories;
};
static_assert(sizeof(ScanRequest) == 96 && sizeof(ScanRun) == 24);
constexpr unsigned long kScanCommand = _IOWR('f', 16, ScanRequest);
constexpr std::uint64_t kProtectMatching = 1, kCheckRegistered = 2;
constexpr std::uint64_t kWritten = 2, kFile = 4, kPresent = 8, kSwapped = 16, kZeroPage = 32;

struct PagemapFile {
  KeptDescriptor kept;
  /// The last call of open() gave this number, or this negated errno.
  int number = -1;
  /// Before Linux 6.8.10 the fast path takes some written pages for clean ones if they are in swap or being migrated.
  bool fast_path_is_sound = false;
};
constinit PagemapFile file;

bool scan(Range range, ScanRequest request, FunctionRef<void(const ScanRun&)> report) {
  if (valgrind::is_running()) return false;
  // With more room than the kernel's own buffer of 512, some versions leave `walk_end` behind the reported runs.
  std::array<ScanRun, 256> runs;
  request.start = range.begin.value();
  request.end = range.end.value();
  request.runs = Address::of(runs.data()).value();
  request.run_capacity = runs.size();
  while (request.start < request.end) {
    const long count = raw_syscall(SYS_ioctl, file.number, kScanCommand, &request);
    if (count < 0 || request.walk_end <= request.start) return false;
    for (const ScanRun& run : std::span(runs.data(), static_cast<std::size_t>(count))) report(run);
    request.start = request.walk_end;
  }
  return true;
}

/// Reports each run of pages from `begin` whose entries are of one nonzero class.
template <class Entry, class Classify, class Report>
void report_runs(Address begin, std::span<const Entry> entries, Classify classify, Report report) {
  for (std::size_t first = 0, last = 0; first < entries.size(); first = last) {
    const auto kind = classify(entries[first]);
    while (last < entries.size() && classify(entries[last]) == kind) ++last;
    if (kind != 0) report(Range{begin + first * kPageBytes, begin + last * kPageBytes}, kind);
  }
}

}  // namespace

const char* open() {
  if (file.number < 0) file.fast_path_is_sound = running_kernel() >= KernelVersion{6, 8, 10};
  file.number = file.kept.get_or_open("/proc/thread-self/pagemap");
  return file.number < 0 ? explain_proc_error(file.number) : nullptr;
}

bool scan_private(Range range, PrivateRun report) {
  return scan(range,
              {.inverted = kFile | kZeroPage,
               .required = kFile | kZeroPage,
               .any_of = kPresent | kSwapped,
               .returned = kPresent},
              [&](const ScanRun& run) { report(run.range, run.categories == kPresent); });
}

bool scan_mapped(Range range, FunctionRef<void(Range)> report) {
  return scan(range, {.required = kPresent, .returned = kPresent}, [&](const ScanRun& run) { report(run.range); });
}

bool scan_written(Range range, bool protect, FunctionRef<void(Range)> report) {
  // Only a filter with nothing in `any_of` takes the kernel's fast path. Both select the same pages.
  return scan(range,
              {.flags = kCheckRegistered | (protect ? kProtectMatching : 0),
               .required = kWritten,
               .any_of = file.fast_path_is_sound ? 0 : kWritten,
               .returned = kWritten},
              [&](const ScanRun& run) { report(run.range); });
}

bool read_private(Range range, PrivateRun report) {
  constexpr Word kPresentBit = Word{1} << 63, kSwappedBit = Word{1} << 62, kFileBit = Word{1} << 61;
  std::array<Word, 1024> entries;
  while (!range.empty()) {
    const std::size_t count = std::min(entries.size(), range.size() / kPageBytes);
    const Bytes size = count * sizeof(Word);
    const Bytes offset = range.begin.value() / kPageBytes * sizeof(Word);
    if (raw_syscall(SYS_pread64, file.number, entries.data(), size, offset) != static_cast<long>(size)) return false;
    report_runs<Word>(
        range.begin, {entries.data(), count},
        [](Word entry) { return (entry & kFileBit) != 0 ? 0 : entry & (kPresentBit | kSwappedBit); },
        [&](Range run, Word kind) { report(run, kind == kPresentBit); });
    range.begin += count * kPageBytes;
  }
  return true;
}

bool resident(Range range, FunctionRef<void(Range)> report) {
  std::array<unsigned char, 4096> entries;
  while (!range.empty()) {
    const std::size_t count = std::min(entries.size(), range.size() / kPageBytes);
    if (raw_syscall(SYS_mincore, range.begin.value(), count * kPageBytes, entries.data()) != 0) {
      // Where a filter forbids the call, any page may be resident. Reading them all fills holes, hence the bound.
      if (range.size() > 256_MiB || seccomp::permits({SYS_mincore})) return false;
      report(range);
      return true;
    }
    report_runs<unsigned char>(
        range.begin, {entries.data(), count}, [](unsigned char entry) { return entry & 1; },
        [&](Range run, int /*kind*/) { report(run); });
    range.begin += count * kPageBytes;
  }
  return true;
}

bool can_read(Address page) {
  // This wakes and moves nobody, but reads the word. No sandbox that runs threads refuses futex.
  int other = 0;
  return raw_syscall(SYS_futex, page.value(), FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, &other, 0) != -EFAULT;
}

bool bring_in(Range range) {
  return raw_syscall(SYS_madvise, range.begin.value(), range.size(), MADV_POPULATE_READ) == 0;
}

void ask_for(Range range) { raw_syscall(SYS_madvise, range.begin.value(), range.size(), MADV_WILLNEED); }

Bytes copy_carefully(Range from, void* to) {
  const iovec source{from.begin.as(), from.size()};
  const iovec target{to, from.size()};
  const long count = raw_syscall(SYS_process_vm_readv, raw_syscall(SYS_gettid), &target, 1, &source, 1, 0);
  return count < 0 ? 0 : static_cast<Bytes>(count);
}

}  // namespace gleaner::platform::pagemap
