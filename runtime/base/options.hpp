// The settings in GLEANER_OPTIONS.
#pragma once

#include <array>
#include <cstdint>

#include "platform/units.hpp"

namespace gleaner::runtime {

enum class CollectorKind : std::uint8_t { serial, parnew, parallel, cms, g1 };
/// `automatic` is swap when preloaded and keep when linked. load_options() resolves it.
enum class LeakPolicy : std::uint8_t { automatic, reclaim, keep, report, swap };
enum class DestructorPolicy : std::uint8_t { thread, manual };
/// Faults that tests plant, to prove that the checks can fail and that the rare paths work.
enum class Fault : std::uint8_t {
  none,
  missed_root,
  missed_sweep,
  missed_pin,
  evacuation,
  second_remark,
  full_disk,
  lost_write
};

/// As typed, with `%p` not yet replaced. Empty when unset.
using PathOption = std::array<char, 1024>;

/// Zero means "the runtime chooses" for sizes, worker counts, `max_pause` and `start_occupancy`.
struct Options {
  CollectorKind collector = CollectorKind::cms;
  Bytes min_heap = 0;
  Bytes max_heap = 0;
  Bytes young_size = 0;
  unsigned survivor_ratio = 8;
  unsigned max_tenuring = 15;
  Bytes pretenure_size = 1_MiB;
  unsigned workers = 0;
  unsigned concurrent_workers = 0;
  Duration max_pause{};
  unsigned time_ratio = 19;
  bool adaptive = true;
  unsigned start_occupancy = 0;  // Per cent.
  unsigned compact_every = 0;
  LeakPolicy leaks = LeakPolicy::automatic;
  bool fail_on_leaks = false;
  PathOption suppressions{};
  unsigned quarantine = 2;  // At most 7.
  PathOption swap_dir{};
  Bytes swap_limit = 0;
  Bytes swap_after = 32_MiB;
  DestructorPolicy destructors = DestructorPolicy::thread;
  unsigned destructor_threads = 1;
  bool children = true;
  bool summary = false;
  PathOption log{};
  PathOption trace{};
  PathOption profile{};
  PathOption dump_on_oom{};
  Bytes collect_every = 0;
  bool verify = false;
  bool tracking = true;
  bool snapshots = true;
  Fault fault = Fault::none;
};

/// Written by load_options(), and afterwards only under the collector lock.
extern constinit Options options;

/// The process's exit status when its options are wrong.
inline constexpr int kBadOptionsStatus = 2;

inline Duration pause_goal() {
  return options.max_pause != Duration::zero() ? options.max_pause : std::chrono::milliseconds(5);
}

/// Reads GLEANER_OPTIONS into `options`. Runs once, perhaps inside the first malloc, before any constructor.
void load_options();
/// Replaces `leaks=auto` by what it stands for.
void choose_leak_policy(Options& parsed);
/// Whether the library came in through LD_PRELOAD and not as a dependency of the program.
bool is_preloaded();

}  // namespace gleaner::runtime
