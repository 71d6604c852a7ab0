// Which memory a snapshot holds, and what is done about the rest. Callers hold the collector lock.
//
// A child sees later writes to shared mappings, lacks the areas that are marked MADV_DONTFORK, and finds zeros in those
// that are marked MADV_WIPEONFORK. It loses even its private pages of a file if the file is truncated, as when a
// plug-in is replaced. Roots of these kinds are scanned in the pause. If part of the heap is of such a kind, there is
// no snapshot.
//
// Only /proc/self/smaps shows that advice, and it is slow. So it is read once, and again after the program has given
// such advice through libc. The child does not rely on that: it dies if it reads what is missing, and it looks for
// wiped areas.
#pragma once

#include "collectors/phases/pause.hpp"
#include "platform/async_io.hpp"
#include "runtime/base/range_set.hpp"

namespace gleaner::collectors {

/// The program has changed how some memory behaves in a fork. Any thread may call these two.
void note_fork_advice();
/// The program has registered memory with a userfaultfd of its own.
void note_own_userfaultfd();

class SnapshotCoverage {
 public:
  /// Null, or what rules a snapshot out, as far as the last survey has shown.
  [[nodiscard]] const char* obstacle() const;
  /// Brings that knowledge up to date. It runs beside the program, shortly before the pause.
  void survey();

  /// Sorts the pause's roots, and scans those that the child will not have. Gives null, or why there can be no
  /// snapshot.
  const char* prepare(const Pause& pause);
  /// Runs `fork` while the pages that the child will not read are left out of forks. The pause then copies fewer page
  /// tables, and the program writes to those pages without a fault.
  void without_unread_pages(FunctionRef<void()> fork);

  /// In the child: whether it has all that it will scan.
  [[nodiscard]] bool is_complete();
  /// What the child scans in place of the pause's roots.
  [[nodiscard]] std::span<const Range> roots() const { return pieces_.span(); }
  /// The memory that the child does not have as it was.
  runtime::RangeSet& absent() { return absent_; }

 private:
  void survey_if_advised();
  void scan_in_pause(std::span<const Range> roots);
  void list_unread_pages();

  /// As of the last survey.
  runtime::RangeSet not_copied_;
  const char* refusal_ = nullptr;
  platform::AsyncIo io_;
  bool may_lose_direct_reads_ = false;

  /// As of the last pause.
  runtime::RangeSet absent_, unread_, stacks_;
  /// The roots that the child scans, and what the others point at.
  platform::OwnVector<Range> pieces_;
  platform::OwnVector<Address> targets_;
};

}  // namespace gleaner::collectors
