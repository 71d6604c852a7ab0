#include "runtime/allocation/leak_samples.hpp"

#include "runtime/allocation/sample_table.hpp"
#include "runtime/allocation/sites.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/heap/lost_blocks.hpp"
#include "runtime/heap/types.hpp"

namespace gleaner::runtime::leak_samples {
namespace {

using namespace std::chrono_literals;

constexpr Bytes kShortestInterval = 1_KiB, kFirstInterval = 64_KiB, kLongestInterval = 2_MiB;
/// The time between samples, as a multiple of what one costs: before any sign of a leak, and after.
constexpr unsigned kUsualSpacing = 512, kIntenseSpacing = 64;
/// What the slow paths add to the part of a sample that is timed.
constexpr Duration kOverhead = 400ns;
/// A sample that took longer was preempted, or waited for the disk.
constexpr Duration kLongestCost = 20us;

struct Sampler {
  /// It guards the other members. The program's threads hold it only in a NoStop, so a pause needs no lock.
  platform::Lock lock;
  SampleTable samples;
  Instant last_sample;
  Duration mean_cost = 1us;
  /// These two are also read without the lock.
  Relaxed<Bytes> interval = kFirstInterval;
  Relaxed<bool> is_sought;
};
constinit Sampler sampler;

bool is_newborn(const Slot& slot) {
  return (slot_state::load(slot.state) & (slot_state::kYoung | slot_state::kAgeMask)) == slot_state::kYoung;
}

bool is_current(const Sample& sample) {
  if (lost_blocks::is_out(sample.block)) return true;
  const Slot slot = heap.find(sample.block);
  return slot.address == sample.block && slot.in_use() && heap.descriptor(slot.block).has(BlockDescriptor::kExplicit) &&
         !is_newborn(slot);
}

/// Scales the interval by how far the last gap in time was from the one that the cost allows.
void adjust_interval(Instant now, Bytes size) {
  const bool has_leaked = sampler.is_sought || ledger.leaked_bytes >= 1_MiB;
  const Duration wanted = (has_leaked ? kIntenseSpacing : kUsualSpacing) * (sampler.mean_cost + kOverhead);
  const Duration gap = std::clamp(now - std::exchange(sampler.last_sample, now), wanted / 2, 16 * wanted);
  const Bytes scaled = sampler.interval * static_cast<Bytes>(wanted.count()) / static_cast<Bytes>(gap.count());
  // However fast it allocates, a short run gets a few hundred samples.
  const Bytes longest =
      std::clamp(ledger.allocated_bytes / 256, kFirstInterval, std::max(kLongestInterval, 256 * std::min(size, 1_MiB)));
  sampler.interval = std::clamp(scaled, kShortestInterval, longest);
}

}  // namespace

Bytes interval() { return sampler.interval; }

void take(const Slot& slot, Bytes weight, bool has_grown) {
  const Instant start = platform::now();
  if (type_of(slot).kind != Kind::malloc) {
    const platform::Locked guard(sampler.lock);
    return adjust_interval(start, slot.size);
  }
  Sample sample{slot.address, weight, {}};
  sites::callers(sample.frames);

  const platform::Locked guard(sampler.lock);
  if (const Sample* earlier = has_grown ? find(slot.address) : nullptr; earlier != nullptr && is_current(*earlier))
    sample.weight += earlier->weight;
  // Atomic, since a concurrent marker may be changing the other bits.
  if (is_newborn(slot)) __atomic_fetch_or(slot.state, 1, __ATOMIC_RELAXED);
  sampler.samples.add(sample, [](const Sample& other) { return is_current(other); });
  const Instant end = platform::now();
  sampler.mean_cost += (std::min(end - start, kLongestCost) - sampler.mean_cost) / 8;
  adjust_interval(end, slot.size);
}

void pass_over(const Slot& slot) {
  if (is_newborn(slot)) return;
  const platform::Locked guard(sampler.lock);
  if (Sample* earlier = find(slot.address)) earlier->weight = 0;
}

void intensify() {
  if (!sampler.is_sought.exchange(true)) sampler.interval = std::min<Bytes>(sampler.interval, kFirstInterval);
}

void drop_freed() {
  sampler.samples.drop_unless([](const Sample& sample) { return is_current(sample); });
}

Sample* find(Address block) { return sampler.samples.find(block); }

void for_each(FunctionRef<void(const Sample&)> visit) { sampler.samples.for_each(visit); }

platform::Lock& lock_for_fork() { return sampler.lock; }

}  // namespace gleaner::runtime::leak_samples
