#include "runtime/allocation/sample_table.hpp"

namespace gleaner::runtime::leak_samples {

std::uint32_t SampleTable::place_of(Address block, std::size_t fresh) {
  return by_block_.find_or_add(mix(0, block.value()), static_cast<std::uint32_t>(fresh),
                               [&](std::uint32_t known) { return samples_[known].block == block; });
}

/// Keeps half of them or fewer, on average. A light one survives as often as leaves its expected weight unchanged.
void SampleTable::thin() {
  Bytes total = 0;
  for (const Sample& sample : samples_) total += sample.weight;
  const Bytes least = total / (kMostSamples / 2) + 1;
  for (Sample& sample : samples_) {
    if (sample.weight < least)
      sample.weight = mix(mix(++thinnings_, sample.block.value()), 0) % least < sample.weight ? least : 0;
  }
}

void SampleTable::purge() {
  if (std::ranges::count(samples_, Bytes{0}, &Sample::weight) < std::ptrdiff_t{kMostSamples / 4} &&
      samples_.size() >= kMostSamples)
    thin();
  samples_.set_end(
      std::remove_if(samples_.begin(), samples_.end(), [](const Sample& sample) { return sample.weight == 0; }));
  by_block_.reset();
  for (std::size_t index = 0; index < samples_.size(); ++index) place_of(samples_[index].block, index);
  next_purge_ = std::min(2 * samples_.size() + 32, kMostSamples);
}

void SampleTable::add(const Sample& sample, FunctionRef<bool(const Sample&)> is_current) {
  if (samples_.size() >= next_purge_) {
    drop_unless(is_current);
    purge();
  }
  const std::size_t place = place_of(sample.block, samples_.size());
  place == samples_.size() ? samples_.push_back(sample) : void(samples_[place] = sample);
}

void SampleTable::drop_unless(FunctionRef<bool(const Sample&)> is_current) {
  for (Sample& sample : samples_) {
    if (sample.weight != 0 && !is_current(sample)) sample.weight = 0;
  }
}

Sample* SampleTable::find(Address block) {
  const auto place =
      by_block_.find(mix(0, block.value()), [&](std::uint32_t known) { return samples_[known].block == block; });
  return place && samples_[*place].weight != 0 ? &samples_[*place] : nullptr;
}

void SampleTable::for_each(FunctionRef<void(const Sample&)> visit) const {
  for (const Sample& sample : samples_) {
    if (sample.weight != 0) visit(sample);
  }
}

}  // namespace gleaner::runtime::leak_samples
