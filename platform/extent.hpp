// An address range that is filled from its start, and need not be reserved ahead.
//
// RLIMIT_AS counts reserved addresses like used ones. Under that limit an extent therefore holds only what it has
// committed and one inaccessible page, and grows by stretching that page's mapping. It must then lie where the kernel
// puts nothing unasked. If something else is mapped there all the same, the extent cannot grow past it.
#pragma once

#include <atomic>

#include "platform/units.hpp"

namespace gleaner::platform {

/// Under a limit this high, whole reservations take little of it.
inline constexpr Bytes kAmpleAddressSpace = 4096_GiB;
/// The kernel and the sanitizers leave this terabyte alone. Every address in it has 0x1d as its sixth byte.
inline constexpr Range kQuietArea = Range::sized(Address(Word{0x1d} << 40), 1024_GiB);
/// The heap starts at a random place in this range. Read at an odd offset, numbers look like addresses whose fifth byte
/// is the number's top byte: 0x00 for small integers, and 0x3f to 0x41 for most floating-point values. An array of them
/// points at thousands of places there, which is more than the blacklist holds. So neither half of the heap starts at
/// such an address, and the first half must grow by 56 GiB to reach one.
inline constexpr Range kHeapStarts{kQuietArea.begin + 8_GiB, kQuietArea.begin + 196_GiB};

/// Says whether RLIMIT_AS is too low for reserving ahead.
bool address_space_is_scarce();
/// Gives the most that the program may raise RLIMIT_AS to.
Bytes hard_address_space_limit();
/// Maps inaccessible pages exactly there, unless some are taken.
[[nodiscard]] bool reserve_exactly(Range range);
void unreserve(Range range);

/// The owner's lock must cover every change. The ends only move up, except in give_up_beyond() and cut_at().
class Extent {
 public:
  /// `reserved` says whether all of `whole` is mapped. Otherwise none is.
  void assign(Range whole, bool reserved);

  /// Holds the addresses up to `end`, still inaccessible.
  [[nodiscard]] bool reserve_through(Address end);
  /// Makes the pages up to `end` readable and writable.
  [[nodiscard]] bool commit_through(Address end);
  /// Unmaps the reserved addresses that lie more than `margin` beyond the committed ones.
  void give_up_beyond(Bytes margin);
  /// Unmaps the pages from `end` on, which nothing has touched.
  void cut_at(Address end);

  [[nodiscard]] Range whole() const { return whole_; }
  /// These two need no lock. They load with acquire, so that the caller may touch the pages that it is told of.
  [[nodiscard]] Range mapped() const { return {whole_.begin, mapped_end_.load(std::memory_order_acquire)}; }
  [[nodiscard]] Range committed() const { return {whole_.begin, committed_end_.load(std::memory_order_acquire)}; }

 private:
  Range whole_;
  std::atomic<Address> committed_end_, mapped_end_;
};

}  // namespace gleaner::platform
