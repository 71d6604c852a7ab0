#include "runtime/base/stall.hpp"

#include "runtime/base/ledger.hpp"

namespace gleaner::runtime {
namespace {

/// The number of open stalls, above the low bits of the time at which it was last zero or the total was last raised.
/// One word, so that no lock is needed, and it orders nothing else.
constinit std::atomic<std::uint64_t> open_stalls{0};
constexpr unsigned kTimeBits = 44;
constexpr std::uint64_t kOne = std::uint64_t{1} << kTimeBits, kTimeMask = kOne - 1;

std::uint64_t low_bits(Instant time) { return static_cast<std::uint64_t>(time.time_since_epoch().count()) & kTimeMask; }

}  // namespace

Stall::Stall() {
  std::uint64_t seen = open_stalls.load(std::memory_order_relaxed);
  while (!open_stalls.compare_exchange_weak(seen, (seen < kOne ? low_bits(start_) : seen) + kOne,
                                            std::memory_order_relaxed)) {
  }
}

Stall::~Stall() {
  Instant end;
  std::uint64_t seen = open_stalls.load(std::memory_order_relaxed);
  do {
    end = platform::now();  // After `seen` was read, so it is not before the time in there.
  } while (!open_stalls.compare_exchange_weak(seen, (saturating_sub(seen, kOne) & ~kTimeMask) | low_bits(end),
                                              std::memory_order_relaxed));
  const Duration more((low_bits(end) - seen) & kTimeMask);
  ledger.total_stall.update([&](Duration total) { return total + more; });
  ledger.longest_stall.update([&](Duration longest) { return std::max(longest, end - start_); });
}

void Stall::forget_others() { open_stalls.store(0, std::memory_order_relaxed); }

}  // namespace gleaner::runtime
