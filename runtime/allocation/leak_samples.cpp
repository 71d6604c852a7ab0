#include "runtime/allocation/leak_samples.hpp"

#include "runtime/allocation/sites.hpp"
#include "runtime/base/index_table.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/heap/lost_blocks.hpp"
#include "runtime/heap/types.hpp"

namespace gleaner::runtime::leak_samples {
namespace {

using namespace std::chrono_literals;

/// A megabyte of them. Every pause reads the state of each.
constexpr std::size_t kMostSamples = 4096;
constexpr Bytes kShortestInterval = 1_KiB, kFirstInterval = 64_KiB, kLongestInterval = 2_MiB;
/// The time between samples, as a multiple of what one costs: before any sign of a leak, and after.
constexpr unsigned kUsualSpacing = 512, kIntenseSpacing = 64;
/// What the slow paths add to the part of a sample that is timed.
constexpr Duration kOverhead = 400ns;
/// A sample that took longer was preempted, or waited for the disk.
constexpr Duration kLongestCost = 20us;

// Under `lock`, which program threads hold only in a NoStop.
constinit platform::Lock lock;
constinit platform::OwnVector<Sample> samples;
constinit IndexTable by_block;
constinit std::size_t next_purge = 32;
constinit Instant last_sample;
constinit Duration mean_cost = 1us;
constinit Word thinnings = 0;
/// Also read without the lock.
constinit Relaxed<Bytes> present_interval = kFirstInterval;
constinit Relaxed<bool> is_sought;

bool is_newborn(const Slot& slot) {
  return (slot_state::load(slot.state) & (slot_state::kYoung | slot_state::kAgeMask)) == slot_state::kYoung;
}

bool is_current(const Sample& sample) {
  if (lost_blocks::is_out(sample.block)) return true;
  const Slot slot = heap.find(sample.block);
  return slot.address == sample.block && slot.in_use() && heap.descriptor(slot.block).has(BlockDescriptor::kExplicit) &&
         !is_newborn(slot);
}

std::uint32_t place_of(Address block, std::size_t fresh) {
  return by_block.find_or_add(mix(0, block.value()), static_cast<std::uint32_t>(fresh),
                              [&](std::uint32_t known) { return samples[known].block == block; });
}

/// Keeps half of them or fewer, on average. A light one survives as often as leaves its expected weight unchanged.
void thin() {
  Bytes total = 0;
  for (const Sample& sample : samples) total += sample.weight;
  const Bytes least = total / (kMostSamples / 2) + 1;
  for (Sample& sample : samples) {
    if (sample.weight < least)
      sample.weight = mix(mix(++thinnings, sample.block.value()), 0) % least < sample.weight ? least : 0;
  }
}

void purge() {
  drop_freed();
  if (std::ranges::count(samples, Bytes{0}, &Sample::weight) < std::ptrdiff_t{kMostSamples / 4} &&
      samples.size() >= kMostSamples)
    thin();
  samples.set_end(
      std::remove_if(samples.begin(), samples.end(), [](const Sample& sample) { return sample.weight == 0; }));
  by_block.reset();
  for (std::size_t index = 0; index < samples.size(); ++index) place_of(samples[index].block, index);
  next_purge = std::min(2 * samples.size() + 32, kMostSamples);
}

/// Scales the interval by how far the last gap in time was from the one that the cost allows.
void adjust_interval(Instant now, Bytes size) {
  const bool has_leaked = is_sought || ledger.leaked_bytes >= 1_MiB;
  const Duration wanted = (has_leaked ? kIntenseSpacing : kUsualSpacing) * (mean_cost + kOverhead);
  const Duration gap = std::clamp(now - std::exchange(last_sample, now), wanted / 2, 16 * wanted);
  const Bytes scaled = present_interval * static_cast<Bytes>(wanted.count()) / static_cast<Bytes>(gap.count());
  // However fast it allocates, a short run gets a few hundred samples.
  const Bytes longest =
      std::clamp(ledger.allocated_bytes / 256, kFirstInterval, std::max(kLongestInterval, 256 * std::min(size, 1_MiB)));
  present_interval = std::clamp(scaled, kShortestInterval, longest);
}

}  // namespace

Bytes interval() { return present_interval; }

void take(const Slot& slot, Bytes weight, bool has_grown) {
  const Instant start = platform::now();
  if (type_of(slot).kind != Kind::malloc) {
    const platform::Locked guard(lock);
    return adjust_interval(start, slot.size);
  }
  Sample sample{slot.address, weight, {}};
  sites::callers(sample.frames);

  const platform::Locked guard(lock);
  if (const Sample* earlier = has_grown ? find(slot.address) : nullptr; earlier != nullptr && is_current(*earlier))
    sample.weight += earlier->weight;
  // Atomic, since a concurrent marker may be changing the other bits.
  if (is_newborn(slot)) __atomic_fetch_or(slot.state, 1, __ATOMIC_RELAXED);
  if (samples.size() >= next_purge) purge();
  const std::size_t place = place_of(slot.address, samples.size());
  place == samples.size() ? samples.push_back(sample) : void(samples[place] = sample);
  const Instant end = platform::now();
  mean_cost += (std::min(end - start, kLongestCost) - mean_cost) / 8;
  adjust_interval(end, slot.size);
}

void pass_over(const Slot& slot) {
  if (is_newborn(slot)) return;
  const platform::Locked guard(lock);
  if (Sample* earlier = find(slot.address)) earlier->weight = 0;
}

void intensify() {
  if (!is_sought.exchange(true)) present_interval = std::min<Bytes>(present_interval, kFirstInterval);
}

void drop_freed() {
  for (Sample& sample : samples) {
    if (sample.weight != 0 && !is_current(sample)) sample.weight = 0;
  }
}

Sample* find(Address block) {
  const auto place =
      by_block.find(mix(0, block.value()), [&](std::uint32_t known) { return samples[known].block == block; });
  return place && samples[*place].weight != 0 ? &samples[*place] : nullptr;
}

void for_each(FunctionRef<void(const Sample&)> visit) {
  for (const Sample& sample : samples) {
    if (sample.weight != 0) visit(sample);
  }
}

platform::Lock& lock_for_fork() { return lock; }

}  // namespace gleaner::runtime::leak_samples
