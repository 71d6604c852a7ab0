// Which blocks must keep their pages because something that no pause stops may be using them. Needs the collector lock.
//
// A device writes to the pages that were pinned for it, whatever is mapped at their addresses by then. And a thread in
// a safe region runs on, if only to the end of its call.
#pragma once

#include "collectors/phases/scan.hpp"
#include "platform/async_io.hpp"
#include "runtime/base/range_set.hpp"

namespace gleaner::collectors {

class SwapHazards {
 public:
  /// Looks at the descriptors, once for each `sweep`. `can_hold` says whether platform::PageHolder works.
  /// Gives null, or why nothing may be swapped.
  const char* survey(std::uint32_t sweep, bool can_hold);
  /// Whether a ready block is worth writing to the file.
  [[nodiscard]] bool allows(BlockIndex owner) const;

  /// In a pause. False if no block may be switched in it.
  [[nodiscard]] bool look_at_pause();
  [[nodiscard]] bool allows_now(BlockIndex owner);
  /// Whether nothing can be about to pin a page of `range`.
  [[nodiscard]] bool is_clear(Range range) { return !is_asynchronous_ && !is_avoided(range); }

  /// Why blocks were last refused wholesale since the survey, or null.
  [[nodiscard]] const char* last_refusal() const { return refusal_; }

 private:
  [[nodiscard]] bool is_avoided(Range range);
  void avoid(Word word);
  void avoid_vectors(Address vectors, Word count);
  void avoid_call_buffers(std::span<const Word> arguments);
  [[nodiscard]] bool avoid_threads();
  [[nodiscard]] bool has_read_lately();

  platform::AsyncIo io_;
  std::uint32_t surveyed_in_ = 0;
  Bytes pinned_ = 0;
  /// The count of reads from disks when it was last asked for, and when any of those must have ended.
  std::uint64_t storage_reads_ = 0;
  Instant reading_until_;
  bool can_hold_ = false;
  bool has_rings_ = false;
  /// Requests may be in progress that no thread waits for.
  bool is_asynchronous_ = false;
  /// In this pause: such a request may be reading a file with O_DIRECT.
  bool direct_in_progress_ = false;
  const char* refusal_ = nullptr;
  runtime::RangeSet avoided_;
};

}  // namespace gleaner::collectors
