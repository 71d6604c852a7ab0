// Lists the memory outside the heap that may hold pointers. Everything here needs the collector lock.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <string_view>

#include "platform/function_ref.hpp"
#include "platform/mappings.hpp"
#include "platform/units.hpp"
#include "runtime/base/root_kind.hpp"

namespace gleaner::runtime {

/// How far an unaligned pointer may reach across a boundary.
inline constexpr Bytes kSeamBytes = sizeof(Word) - 1;

struct Root {
  Range range;
  RootKind kind;
  pid_t thread;           // For registers and stack.
  std::string_view name;  // For a mapping: its path or label, if it has one.
};

enum class RootScope : std::uint8_t {
  all,
  /// Leaves out clean pages: those of large areas that were not written since protect_clean_roots() passed them.
  young,
  /// Starts a concurrent cycle. Leaves out clean pages, which read_clean_roots() then supplies.
  cycle_start,
  /// Leaves out only pages that read_clean_roots() supplied and that were not written since the cycle started.
  cycle_end,
};

struct RootSet {
  /// Null, or why the roots cannot be known. Nothing may be reclaimed then.
  const char* failure;
  /// Readable until close_roots(), from any thread that has called allow_protected_reads().
  std::span<const Root> roots;
  /// Null, or why pages may be written with no fault. No root was left out as clean then, and no card can be trusted.
  const char* unseen_writer;
  /// The kernel also holds pointers unseen, so no malloc block may be reclaimed.
  bool uses_io_uring;
  /// The program made pages of the heap unreadable. They are readable until close_roots(), but not between pauses.
  bool has_guarded_heap;
};

/// The world is stopped. `heap` is the range that holds objects.
RootSet open_roots(RootScope scope, Range heap);
/// How much private anonymous memory the last open_roots() found to be roots, with the clean pages that it left out.
Bytes private_root_bytes();
/// The memory map as open_roots() read it.
const platform::Mappings& open_mappings();
/// See Mappings::for_each_in_detail(). The world may be running.
bool for_each_mapping_in_detail(Range range, FunctionRef<void(const platform::Mapping&, bool is_plain)> visit);
/// Opens what pauses read in /proc, for a process that is about to lose sight of it.
void open_proc_files();
/// Whether a missed pointer costs a page fault at most, as one to a malloc block does under leaks=swap.
bool may_miss_roots();
/// Before the world resumes, after a failure too.
void close_roots();
/// Lifts the calling thread's memory protection keys and Valgrind's checks, and gives the value to restore.
std::uint32_t allow_protected_reads();
void restore_protected_reads(std::uint32_t saved);

class [[nodiscard]] ProtectedReads {
 public:
  ProtectedReads() = default;
  ~ProtectedReads() { restore_protected_reads(saved_); }
  ProtectedReads(const ProtectedReads&) = delete;
  ProtectedReads& operator=(const ProtectedReads&) = delete;

 private:
  std::uint32_t saved_ = allow_protected_reads();
};

/// In a pause that called open_roots(), after a young collection, and never during a concurrent cycle: starts to track
/// large root areas, and protects their written pages, except those for which `points_at_young` holds.
void protect_clean_roots(FunctionRef<bool(Range)> points_at_young);
/// The same at the end of a whole-heap trace. Nothing is young then, so no page is read. The pause may have no roots.
void protect_roots_after_trace();
/// In a pause with all the roots, before a trace that has no young collections and ends in a pause with no roots: lists
/// the pages that protect_roots_after_trace() would have to protect.
void plan_root_protection();
/// Between pauses, during that trace: protects some of them. False when none is left.
bool protect_roots_ahead();
/// Between pauses, during a cycle: passes a copy of the next piece of the clean pages. False when none is left.
bool read_clean_roots(FunctionRef<void(Range)> scan);

}  // namespace gleaner::runtime
