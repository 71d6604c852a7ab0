// A bounded set of weighted samples of malloc blocks, which can be looked up by address.
#pragma once

#include "platform/own_memory.hpp"
#include "runtime/allocation/leak_samples.hpp"
#include "runtime/base/index_table.hpp"

namespace gleaner::runtime::leak_samples {

/// A sample is dropped by setting its weight to zero. The table has no lock of its own.
class SampleTable {
 public:
  /// These take a megabyte, and every pause reads the state of each.
  static constexpr std::size_t kMostSamples = 4096;

  /// Replaces any earlier sample of the same block. When the table needs room, it first drops the samples for which
  /// `is_current` is false, and then thins out the rest without changing their expected total weight.
  void add(const Sample& sample, FunctionRef<bool(const Sample&)> is_current);
  void drop_unless(FunctionRef<bool(const Sample&)> is_current);
  /// Null if the block is no sample.
  Sample* find(Address block);
  void for_each(FunctionRef<void(const Sample&)> visit) const;

 private:
  std::uint32_t place_of(Address block, std::size_t fresh);
  void thin();
  void purge();

  platform::OwnVector<Sample> samples_;
  IndexTable by_block_;
  std::size_t next_purge_ = 32;
  /// It varies the choice of the samples that thinning keeps.
  Word thinnings_ = 0;
};

}  // namespace gleaner::runtime::leak_samples
