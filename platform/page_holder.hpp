// Replaces pages to which the kernel may be writing, for a system call or for io_uring, and loses no such write.
//
// A pipe takes references to the old pages, so they outlive their mapping. Once that is gone nothing more can be
// written to them. Whatever they then hold that the new pages were not given is carried over.
#pragma once

#include "platform/descriptor.hpp"
#include "platform/function_ref.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

class PageHolder {
 public:
  /// These bound what one call can replace.
  static constexpr Bytes kMostHeld = 256_KiB, kLeastHeld = 32_KiB;

  /// Gives false if the process may not use pipes or vmsplice.
  [[nodiscard]] bool open();
  [[nodiscard]] bool is_open() const { return reader_.get() >= 0 && writer_.get() >= 0; }
  void close();
  /// This is at least kLeastHeld once open() has succeeded.
  [[nodiscard]] Bytes capacity() const { return capacity_; }

  /// `install` maps pages that hold the same as `expected` over `pages`, and says whether it did. Gives that answer.
  /// No thread of the program runs meanwhile.
  bool replace(Range pages, Address expected, FunctionRef<bool()> install);

 private:
  /// Reads what the pipe holds into `old_`.
  void drain(Bytes size) const;

  KeptDescriptor reader_, writer_;
  Bytes capacity_ = 0;
  Address old_;
};

/// Frees the page table of a huge page's worth of a private file mapping, unless one of its pages has been written.
/// The table is moved aside whole, so a write that the kernel makes meanwhile is carried over here too. `read_page`
/// gives what the file holds for a page, or null. No thread of the program runs meanwhile.
void drop_page_table(Range stretch, FunctionRef<Address(Address page)> read_page);

}  // namespace gleaner::platform
