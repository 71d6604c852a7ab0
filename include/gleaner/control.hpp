// Deciding when the collector works, and reading its counters.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "gleaner/detail/abi.hpp"

namespace gleaner {

struct statistics {
  std::uint64_t young_collections;
  std::uint64_t concurrent_cycles;
  std::uint64_t full_collections;
  /// What the last collection left in use. After a young one, that includes old objects that have since died.
  std::uint64_t live_bytes;
  /// Memory that the heap holds from the system.
  std::uint64_t heap_bytes;
  std::uint64_t moved_bytes;
  /// Young collections that also evacuated old regions.
  std::uint64_t mixed_collections;
  /// Collections that could not be shown safe. The log says why.
  std::uint64_t skipped_collections;
  /// Since the start, malloc blocks included. Each thread may be up to 512 KiB ahead of it.
  std::uint64_t allocated_bytes;
  std::uint64_t reclaimed_bytes;
  std::uint64_t promoted_bytes;
  std::uint64_t destructors_run;
  std::uint64_t pauses;
  std::chrono::nanoseconds total_pause;
  std::chrono::nanoseconds longest_pause;
  /// Time for which the collector held up a thread: pauses, pacing, and waits for a lock or for destructors.
  std::chrono::nanoseconds total_stall;
  std::chrono::nanoseconds longest_stall;
};

inline statistics stats() noexcept {
  static_assert(sizeof(statistics) == sizeof(gleaner_statistics));
  gleaner_statistics counters{};
  gleaner_stats(&counters, sizeof counters);
  return __builtin_bit_cast(statistics, counters);
}

namespace detail {

/// Any duration fits, even duration::max(), and a negative one counts as zero.
template <class Rep, class Period>
constexpr std::int64_t to_nanoseconds(std::chrono::duration<Rep, Period> length) noexcept {
  constexpr double longest = 1e18;
  const double count = std::chrono::duration<double, std::nano>(length).count();
  return count > 0 ? static_cast<std::int64_t>(count < longest ? count : longest) : 0;
}

}  // namespace detail

/// Collects the whole heap, compacts what may move, waits for the destructors, and gives spare memory back.
inline void collect() noexcept { gleaner_collect(); }

/// Does the collector's due work on this thread, pauses included, for about that long at most. True if none is left.
template <class Rep, class Period>
bool collect_for(std::chrono::duration<Rep, Period> length) noexcept {
  return gleaner_collect_for(detail::to_nanoseconds(length));
}

/// While one exists, no pause starts, unless the heap is at its limit or the program asks for one.
class no_pause {
 public:
  no_pause() noexcept { gleaner_begin_no_pause(); }
  ~no_pause() { gleaner_end_no_pause(); }
  no_pause(const no_pause&) = delete;
  no_pause& operator=(const no_pause&) = delete;
};

/// Runs pending destructors and when_reclaimed actions on this thread, and says how many ran.
inline std::size_t run_destructors() noexcept { return gleaner_run_destructors(); }

/// The same, but it starts none after that long.
template <class Rep, class Period>
std::size_t run_destructors(std::chrono::duration<Rep, Period> length) noexcept {
  return gleaner_run_destructors_for(detail::to_nanoseconds(length));
}

/// Makes the collector's threads start no more destructors, as under `destructors=manual`, and waits for those that are
/// running. False if one has still not ended after `patience`.
template <class Rep = std::chrono::seconds::rep, class Period = std::chrono::seconds::period>
bool stop_destructors(std::chrono::duration<Rep, Period> patience = std::chrono::seconds(2)) noexcept {
  return gleaner_stop_destructors(detail::to_nanoseconds(patience));
}

/// Counts memory that objects own, and that the collector cannot see, toward the next collection. Pass the negated
/// size when that memory is freed.
inline void add_external_bytes(std::ptrdiff_t change) noexcept { gleaner_add_external_bytes(change); }

/// `*pointer` is reachable at least until this call.
[[gnu::always_inline]] inline void keep_alive(const volatile void* pointer) noexcept { gleaner_keep_alive(pointer); }

}  // namespace gleaner
