// Which pages were written: asynchronous userfaultfd write protection, read with PAGEMAP_SCAN.
// A page reads as written until it is protected, and again after its next write. Callers serialise their calls.
#pragma once

#include <sys/uio.h>

#include <optional>
#include <span>

#include "platform/function_ref.hpp"
#include "platform/units.hpp"

namespace gleaner::platform::write_tracker {

/// Opens the descriptors, anew if they were lost. Gives null, or why the process cannot track writes.
const char* open();
/// Says whether the descriptor that holds the registrations is still open. Any thread may call this and unwatch().
bool is_open();
/// Registers pages, none of them protected yet. Registering twice is harmless.
[[nodiscard]] bool watch(Range range);
void unwatch(Range range);
/// Reports each run of written pages in ascending order, and with `protect` protects them in the same atomic step.
/// False means that tracking was lost (fork, closed descriptors, a dropped registration) and writes were missed.
[[nodiscard]] bool written(Range range, bool protect, FunctionRef<void(Range)> report);
/// The first half of that. While the world is stopped, several threads may follow it with pagemap::scan_written().
[[nodiscard]] bool can_report();
/// Lifts protection in bulk, which spares the program one fault per page.
void unprotect(Range range);

/// A system call that may write through pinned pages, as a read with O_DIRECT does. The kernel takes the fault when it
/// pins a page, so the write itself goes unreported if the page is protected in between. Any thread may make one.
class PinnedWrite {
 public:
  /// Before the call.
  PinnedWrite();
  /// After the call, which gave `result`, and before the program learns of that. Until then the program must be holding
  /// elsewhere the objects that the new contents point to.
  void finish(std::span<const iovec> buffers, long result) const;
  /// The same for a system call by its number. It does nothing unless that is one of the `read` family.
  void finish_call(long number, std::span<const Word, 6> arguments, long result) const;

 private:
  std::uint64_t protections_;
};

/// How much the process has asked to read from storage, in some unit. Empty if the kernel does not say.
std::optional<std::uint64_t> storage_reads();

/// The pages that an ioctl asks to register with a userfaultfd, which fails while we watch them. Otherwise empty.
Range range_claimed_by_ioctl(unsigned long request, const void* argument);

}  // namespace gleaner::platform::write_tracker
