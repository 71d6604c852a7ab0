#include "inspect/leak_tally.hpp"

#include <bit>

#include "runtime/allocation/sites.hpp"
#include "runtime/heap/lost_blocks.hpp"

namespace gleaner::collectors {

namespace leak_samples = runtime::leak_samples;
namespace sites = runtime::sites;

double LeakTally::Stratum::explained_share() const {
  constexpr Bytes kMostScaled = 8;
  return lost.bytes <= kMostScaled * sampled_weight
             ? 1
             : static_cast<double>(sampled_weight) / static_cast<double>(lost.bytes);
}

LeakTally::LeakTally() { by_site_.resize(sites::is_recording() ? sites::count() : 0); }

LeakTally::Stratum& LeakTally::stratum_of(Bytes slot_size) {
  if (slot_size > detail::largest_slot) return strata_[detail::size_classes + std::bit_width(slot_size)];
  return strata_[detail::class_above[(slot_size - 1) / detail::smallest_slot]];
}

void LeakTally::add_sample(const leak_samples::Sample& sample, Bytes slot_size) {
  Stratum& stratum = stratum_of(slot_size);
  lost_samples_.push_back({&sample, &stratum});
  stratum.sampled_weight += sample.weight;
}

void LeakTally::add(const runtime::Slot& slot) {
  const sites::Record record = sites::record_of(slot);
  const wire::Amount leak{1, saturating_sub(slot.size, record.slack)};
  total_ += leak;
  if (sites::is_recording()) {
    by_site_[record.site] += leak;
    return;
  }
  stratum_of(slot.size).lost += leak;
  if (const leak_samples::Sample* sample = leak_samples::find(slot.address)) add_sample(*sample, slot.size);
}

void LeakTally::add_swapped() {
  runtime::lost_blocks::for_each_out([&](Bytes slot_size, unsigned lost) {
    const wire::Amount leaks{static_cast<double>(lost), lost * slot_size};
    total_ += leaks;
    stratum_of(slot_size).lost += leaks;
  });
  leak_samples::for_each([&](const leak_samples::Sample& sample) {
    if (const Range lost = runtime::lost_blocks::find_lost_and_out(sample.block); !lost.empty())
      add_sample(sample, lost.size());
  });
}

void LeakTally::for_each_site(FunctionRef<void(wire::Amount, std::span<const Address>)> visit) {
  for (std::uint32_t site = 0; site < by_site_.size(); ++site) visit(by_site_[site], sites::stack_of(site));
  if (sites::is_recording()) return;
  const auto part_of = [](wire::Amount whole, double share) {
    return wire::Amount{whole.objects * share,
                        (static_cast<Bytes>(static_cast<double>(2 * whole.bytes) * share) + 1) / 2};
  };
  wire::Amount unexplained{};
  for (const Stratum& stratum : strata_)
    unexplained += part_of(stratum.lost, stratum.sampled_weight != 0 ? 1 - stratum.explained_share() : 1);
  visit(unexplained, {});
  for (const auto [sample, stratum] : lost_samples_) {
    const double share = static_cast<double>(sample->weight) / static_cast<double>(stratum->sampled_weight);
    visit(part_of(stratum->lost, share * stratum->explained_share()), sample->callers());
  }
}

}  // namespace gleaner::collectors
