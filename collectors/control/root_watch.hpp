// Notices when the program has written so much memory outside the heap that no pause should scan it.
//
// A pause that found such roots would have to scan them, so new ones must be known beforehand. The kernel's count of
// the process's memory tells of them.
#pragma once

#include "platform/units.hpp"

namespace gleaner::collectors {

class RootWatch {
 public:
  /// What it takes to keep the private roots out of the pauses.
  enum class Need : std::uint8_t {
    nothing,
    /// They are clean, so young collections pass them by, and any cycle reads them beside the program.
    cycle,
    snapshot,
  };
  using Gauge = Bytes (*)();

  /// `outside_heap` gives the private memory that the process holds beyond its heap.
  constexpr explicit RootWatch(Gauge outside_heap) : outside_heap_(outside_heap) {}

  /// Call it before choosing a collection. It reads the gauge seldom.
  void look(Instant now) {
    if (now < looked_at_ + kShortestInterval) return;
    looked_at_ = now;
    latest_ = outside_heap_();
    at_collection_ = std::min(at_collection_, latest_);
  }
  /// A collection has found this many bytes of private roots.
  void note_collection(Bytes roots) {
    known_ = roots;
    at_collection_ = latest_;
  }

  [[nodiscard]] Bytes expected() const { return known_ + (latest_ - at_collection_); }
  /// `are_tracked` says that the last collection has left the roots that it found clean.
  [[nodiscard]] Need need(unsigned workers, bool are_tracked) const {
    const Bytes bearable = kMostPerWorker * workers;
    if (expected() < bearable) return Need::nothing;
    return are_tracked && expected() - known_ < bearable ? Need::cycle : Need::snapshot;
  }

 private:
  /// A processor takes longer than this to fill what a worker may scan.
  static constexpr Duration kShortestInterval = std::chrono::milliseconds(10);
  /// Scanning this much takes about 15 ms.
  static constexpr Bytes kMostPerWorker = 128_MiB;

  Gauge outside_heap_;
  Instant looked_at_;
  /// Readings of the gauge.
  Bytes latest_ = 0, at_collection_ = 0;
  Bytes known_ = 0;
};

}  // namespace gleaner::collectors
