// What the policy is asked for, and what it is told after each collection.
#pragma once

#include <algorithm>
#include <array>

#include "collectors/policy/tuning.hpp"
#include "platform/units.hpp"

namespace gleaner::collectors {

struct Goals {
  Bytes min_heap = 0;
  Bytes max_heap = ~Bytes{0} / 4;
  /// Zero lets the policy choose.
  Bytes young_size = 0;
  unsigned survivor_ratio = 8;
  unsigned max_tenuring = 15;
  Duration max_pause = std::chrono::milliseconds(5);
  unsigned time_ratio = 19;
  /// Without this, sizes follow from the options and the live bytes alone, and no mode is given up.
  bool adaptive = true;
  /// A cycle starts at this per cent of the heap's goal. Zero lets measurements decide.
  unsigned start_occupancy = 0;
  /// Memory is spent until `time_ratio` is met.
  bool throughput = false;
  /// The heap holds only malloc blocks, which the program mostly frees itself.
  bool leaks_only = false;
  /// This scales the most room that the heap gets above its live bytes.
  double headroom = 1;
  /// The program is used to a collector that keeps its heap small, so its peak stays near that one's.
  bool lean = false;
  /// Young collections must go on, even at a loss.
  bool needs_generations = false;
  /// Where writes are not tracked, a large heap is marked in a snapshot and not in a pause.
  bool takes_snapshots = false;
  /// This many full collections of CMS go without compaction, between two that compact.
  unsigned compact_every = 0;
};

/// What one young collection measured.
struct YoungSample {
  Duration pause{};
  /// The part of the pause that went into stopping the threads and into their roots. A smaller eden would not shorten
  /// it.
  Duration fixed{};
  /// Without write tracking, the part that went into scanning every old object. That does not depend on eden either.
  Duration rescan{};
  /// The part that went into tracing dead objects. A larger eden would not make it rarer, and a collection of the whole
  /// heap would have to do it as well.
  Duration for_dead{};
  /// The time for which the program ran since the last collection, and the number of threads that allocated.
  Duration running{};
  unsigned threads = 1;
  /// The bytes that stay, old ones included.
  Bytes live = 0;
  /// The bytes that were found dead, and the part of those that waits for destructors.
  Bytes freed = 0, doomed = 0;
  /// The number of writes to protected pages.
  std::size_t faults = 0;
  /// The survivors, by the number of collections that they had survived before.
  std::array<Bytes, 16> by_age{};
  /// Destructors of old objects have been writing to old pages, which says nothing of the program's habits.
  bool disturbed = false;
};

/// The ways to mark the whole heap.
enum class Mode : std::uint8_t {
  /// All at once, while the program is stopped: see collections/full.hpp.
  pause,
  /// Beside the program, with a second look at written pages: see collections/incremental_cycle.hpp.
  incremental_update,
  /// The same, but pages are protected only if the last pause has no time to look at them all. That spares a program
  /// that writes everywhere its faults.
  late_protection,
  /// Beside the program, on a copy of the heap in a forked process: see collections/snapshot_cycle.hpp.
  snapshot,
};

/// What one collection of the whole heap measured.
struct WholeSample {
  Mode mode = Mode::pause;
  /// The bytes in use when it began, and what became of them and of those that were allocated meanwhile.
  Bytes before = 0, live = 0, doomed = 0, freed = 0;
  Bytes root_bytes = 0;
  /// What one pause takes, or would have taken, to mark and to trace the dead.
  Duration marking{}, for_dead{};
  /// The sum of its pauses, and the part of one of them that depends on the roots alone.
  Duration pause{}, fixed{};
  /// The time since the last such collection ended, and the number of threads that allocated.
  Duration running{};
  unsigned threads = 1;
  /// The program has types whose dead objects must be traced, even if none has died yet.
  bool traces_dead = false;

  // The rest is for cycles only.

  /// How long marking took, by how much the heap grew meanwhile, and how much was allocated.
  Duration length{};
  Bytes growth = 0, allocated = 0;
  /// The share of the program's processors that its workers took, for want of idle ones.
  double crowding = 0;
  /// What it had marked before precleaning. The rest of `live` is mostly objects that were new, and that soon die.
  Bytes first_marked = 0;
  /// What it cost the program beside its pauses: writes to protected pages, and waits for the marker.
  std::size_t faults = 0;
  Duration waited{};
  bool has_protected = false;
  /// Most of the work was of a kind that only one worker can do, such as following a list.
  bool narrow = false;
};

// The model's arithmetic is in doubles, since it multiplies rates by sizes of hundreds of gigabytes.

constexpr double in_ns(Duration length) { return static_cast<double>(length.count()); }
constexpr double in_bytes(Bytes size) { return static_cast<double>(size); }
constexpr Duration from_ns(double length) { return Duration(static_cast<Duration::rep>(length)); }
constexpr Bytes from_bytes(double size) { return static_cast<Bytes>(std::clamp(size, 0.0, 0x1p60)); }
constexpr Bytes scaled(Bytes size, double factor) { return from_bytes(in_bytes(size) * factor); }

}  // namespace gleaner::collectors
