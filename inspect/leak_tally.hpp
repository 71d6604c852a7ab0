// Credits the lost malloc blocks of one census to the places that allocated them.
//
// Under leaks=report each block has its site. Otherwise the totals of each size are exact, and are shared out among the
// lost samples of that size by their weights.
#pragma once

#include <array>

#include "platform/own_memory.hpp"
#include "runtime/allocation/leak_samples.hpp"
#include "runtime/base/wire.hpp"

namespace gleaner::collectors {

class LeakTally {
 public:
  LeakTally();

  void add(const runtime::Slot& slot);
  /// Those that leaks=swap has taken out of memory, which no census sees.
  void add_swapped();
  [[nodiscard]] wire::Amount total() const { return total_; }
  /// In the order of their numbers. The first has no callers, and stands for the unknown ones.
  void for_each_site(FunctionRef<void(wire::Amount, std::span<const Address> callers)> visit);

 private:
  /// The lost blocks of one size class, or the large ones within a power of two.
  struct Stratum {
    wire::Amount lost;
    Bytes sampled_weight;

    /// How much of `lost` its samples explain. Far too few of them mean that the rest came from elsewhere.
    [[nodiscard]] double explained_share() const;
  };

  struct LostSample {
    const runtime::leak_samples::Sample* sample;
    const Stratum* stratum;
  };

  Stratum& stratum_of(Bytes slot_size);
  void add_sample(const runtime::leak_samples::Sample& sample, Bytes slot_size);

  wire::Amount total_{};
  platform::ScopedVector<wire::Amount> by_site_;
  std::array<Stratum, detail::size_classes + 64> strata_{};
  platform::ScopedVector<LostSample> lost_samples_;
};

}  // namespace gleaner::collectors
