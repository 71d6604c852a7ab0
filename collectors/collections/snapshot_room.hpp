// Keeps a snapshot from pushing the process over its memory limit.
//
// A snapshot takes a page for each page that the program writes, and nobody knows beforehand how many that will be. So
// the free memory is watched while the child lives. It is read again as soon as it could have run out, which is seldom
// when there is plenty.
#pragma once

#include "platform/units.hpp"

namespace gleaner::collectors {

class SnapshotRoom {
 public:
  using Gauge = Bytes (*)();

  /// `headroom` gives the memory that is free now.
  constexpr explicit SnapshotRoom(Gauge headroom) : headroom_(headroom) {}

  /// Whether a snapshot of a heap of this size is likely to fit.
  bool allows_start(Instant now, Bytes heap, unsigned processors) {
    const Bytes wanted = std::max(kMargin + heap / 8, too_little_ + too_little_ / 4);
    at_start_ = at_least(wanted, now, processors);
    return at_start_ >= wanted;
  }

  /// Whether the snapshot must be given up. A later one then starts only with more room than this one had.
  bool has_run_out(Instant now, Bytes heap, unsigned processors) {
    if (at_least(kMargin, now, processors) >= kMargin) return false;
    too_little_ = std::min(at_start_, 2 * heap);
    return true;
  }

 private:
  /// This covers what the program takes between two looks, and until the kernel has freed the child's pages.
  static constexpr Bytes kMargin = 32_MiB;
  /// One processor faults in huge pages at about this rate, and small ones at a quarter of it.
  static constexpr Bytes kFastestPerMillisecond = 8_MiB;

  /// Gives a lower bound on the free memory, which is exact if it is under `wanted`.
  Bytes at_least(Bytes wanted, Instant now, unsigned processors) {
    const double gone = to_milliseconds(now - read_at_) * static_cast<double>(kFastestPerMillisecond * processors);
    if (static_cast<double>(free_) - gone >= static_cast<double>(wanted)) return free_ - static_cast<Bytes>(gone);
    read_at_ = now;
    return free_ = headroom_();
  }

  Gauge headroom_;
  Bytes free_ = 0;
  Instant read_at_;
  Bytes at_start_ = 0, too_little_ = 0;
};

}  // namespace gleaner::collectors
