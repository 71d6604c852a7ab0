// The process's memory map, from /proc.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <span>
#include <string_view>

#include "platform/descriptor.hpp"
#include "platform/function_ref.hpp"
#include "platform/own_memory.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

inline constexpr std::string_view kIoUringName = "anon_inode:[io_uring]";

struct Mapping {
  Range range;
  std::string_view name;
  std::uint64_t inode;  // Zero for private anonymous memory.
  int protection;
  bool shared;
  /// These two are true unless a detailed listing showed otherwise.
  bool may_hold_private_pages;
  bool may_hold_swapped_pages;

  /// The processor cannot make a writable page unreadable.
  [[nodiscard]] bool readable() const { return (protection & (PROT_READ | PROT_WRITE)) != 0; }
  /// Memory of a driver, the kernel or Valgrind, where a read may have effects or fault.
  [[nodiscard]] bool is_device() const;
  [[nodiscard]] bool is_shared_anonymous() const;
  /// Shared memory that is no ordinary file, and whose pages go to swap.
  [[nodiscard]] bool is_shared_memory() const;
  [[nodiscard]] bool is_io_uring() const { return name == kIoUringName; }
  [[nodiscard]] bool is_native_aio() const { return name.starts_with("/[aio]"); }
  [[nodiscard]] bool is_rdma() const { return name.starts_with("/dev/infiniband/"); }
};

class Mappings {
 public:
  /// Gives null, or why it failed. `detailed` makes the kernel walk every page table, so it is slow.
  const char* read(bool detailed);
  /// Opens the files now, for a process that is about to lose sight of /proc.
  void open_ahead();
  /// Passes the mappings that overlap `range`, with their details but no names, and leaves the list as it is. A mapping
  /// is plain if it is private, readable and writable, and the program has asked nothing else of it: it is not locked,
  /// kept out of dumps or forks, or given a protection key. False on failure.
  bool for_each_in_detail(Range range, FunctionRef<void(const Mapping&, bool is_plain)> visit);
  /// They are in ascending order, and valid until the next read().
  [[nodiscard]] std::span<const Mapping> all() const { return list_.span(); }
  [[nodiscard]] std::span<const Mapping> overlapping(Range range) const;
  /// Gives null where nothing is mapped.
  [[nodiscard]] const Mapping* find(Address address) const;
  /// From `address` to the end of its mapping, or empty if that cannot be read.
  [[nodiscard]] Range readable_from(Address address) const;

 private:
  long read_text(int file);
  void parse();

  KeptDescriptor brief_file_;
  KeptDescriptor detailed_file_;
  OwnVector<char> text_;  // Only grows. The first `text_size_` bytes count.
  Bytes text_size_ = 0;
  OwnVector<Mapping> list_;
};

[[nodiscard]] bool set_protection(Range range, int protection);

}  // namespace gleaner::platform
