#include "platform/pages.hpp"

#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <atomic>

#include "platform/descriptor.hpp"
#include "platform/text.hpp"
#include "platform/x86_64/abi.hpp"
#include "platform/x86_64/syscall.hpp"
#include "platform/x86_64/valgrind.hpp"

namespace gleaner::platform {
namespace {

/// The chosen word is in brackets. From Linux 6.8 each size has a setting, which may inherit the general one.
bool system_allows_huge_pages() {
  for (const char* path : {"/sys/kernel/mm/transparent_hugepage/hugepages-2048kB/enabled",
                           "/sys/kernel/mm/transparent_hugepage/enabled"}) {
    std::array<char, 64> buffer{};
    std::string_view choices = read_file(path, buffer);
    take_until(choices, '[');
    if (!choices.empty() && !has_prefix(choices, "inherit")) return !has_prefix(choices, "never");
  }
  return false;
}

}  // namespace

Range reserve(Bytes size, Bytes alignment, Address hint) {
  const Bytes padded = size + alignment - kPageBytes;
  const long result =
      raw_syscall(SYS_mmap, hint.value(), padded, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (failed(result)) return {};
  const Range whole = Range::sized(Address(static_cast<Word>(result)), padded);
  const Range kept = Range::sized(whole.begin.up(alignment), size);
  for (const Range spare : {Range{whole.begin, kept.begin}, Range{kept.end, whole.end}}) {
    if (!spare.empty()) raw_syscall(SYS_munmap, spare.begin.value(), spare.size());
  }
  return kept;
}

bool commit(Range range) {
  return raw_syscall(SYS_mprotect, range.begin.value(), range.size(), PROT_READ | PROT_WRITE) == 0;
}

bool commit_read_only(Range range) {
  return raw_syscall(SYS_mprotect, range.begin.value(), range.size(), PROT_READ) == 0;
}

void release(Range range) {
  // Locked pages refuse MADV_DONTNEED.
  if (!range.empty() && raw_syscall(SYS_madvise, range.begin.value(), range.size(), MADV_DONTNEED) != 0) {
    std::memset(range.begin.as(), 0, range.size());
  }
}

void prefer_huge_pages(Range range, bool prefer) {
  raw_syscall(SYS_madvise, range.begin.value(), range.size(), prefer ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void populate_huge(Range range) {
  prefer_huge_pages(range, true);
  // A fault locks only its own mapping. The call would keep other threads from changing any for as long.
  *range.begin.as<volatile char>() = 0;
  raw_syscall(SYS_madvise, range.begin.value(), range.size(), MADV_POPULATE_WRITE);
  prefer_huge_pages(range, false);
}

void join_into_huge(Range range) {
  constexpr int kCollapse = 25;  // This is MADV_COLLAPSE, which came with Linux 6.1.
  // Unlike a fault, this call pays no heed to the system's setting.
  enum class Setting : std::uint8_t { unread, allowed, forbidden };
  static constinit std::atomic<Setting> setting{Setting::unread};
  if (setting == Setting::unread) setting = system_allows_huge_pages() ? Setting::allowed : Setting::forbidden;
  if (setting == Setting::forbidden) return;
  prefer_huge_pages(range, true);
  raw_syscall(SYS_madvise, range.begin.value(), range.size(), kCollapse);
  prefer_huge_pages(range, false);
}

Bytes address_space_limit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  raw_syscall(SYS_prlimit64, 0, RLIMIT_AS, nullptr, &limit);
  return std::min<Bytes>(limit.rlim_cur, valgrind::is_running() ? valgrind::kAffordableSpace : abi::kAddressSpaceBytes);
}

Bytes memory_and_swap() {
  struct sysinfo machine {};
  return raw_syscall(SYS_sysinfo, &machine) == 0 ? (machine.totalram + machine.totalswap) * machine.mem_unit
                                                 : address_space_limit();
}

bool swap_is_in_use() {
  struct sysinfo machine {};
  return raw_syscall(SYS_sysinfo, &machine) != 0 || machine.freeswap != machine.totalswap;
}

Word random_word() {
  Word word = 0;
  raw_syscall(SYS_getrandom, &word, sizeof word, GRND_NONBLOCK);
  return word;
}

}  // namespace gleaner::platform
