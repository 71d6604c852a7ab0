// Numbers the distinct call stacks that allocate, which are called sites. Site 0 stands for an unknown stack.
#pragma once

#include <span>

#include "platform/own_memory.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/index_table.hpp"
#include "runtime/base/wire.hpp"

namespace gleaner::runtime {

/// It has no lock of its own.
class SiteTable {
 public:
  /// Gives the number of the stack, which is new if the stack is.
  std::uint32_t find_or_add(std::span<const Address> stack) {
    Word hash = 0;
    for (const Address frame : stack) hash = mix(hash, frame.value());
    const auto fresh = static_cast<std::uint32_t>(count());
    const std::uint32_t site = by_stack_.find_or_add(
        hash, fresh, [&](std::uint32_t other) { return std::ranges::equal(stack_of(other), stack); });
    if (site == fresh) {
      sites_.push_back({frames_.size(), stack.size(), {}});
      frames_.append(stack);
    }
    return site;
  }

  void add_allocated(std::uint32_t site, wire::Amount amount) {
    GLEANER_CHECK(site != 0 && site < count(), "the site has a stack");
    sites_[site - 1].allocated.objects += amount.objects;
    sites_[site - 1].allocated.bytes += amount.bytes;
  }

  /// This includes site 0.
  [[nodiscard]] std::size_t count() const { return sites_.size() + 1; }
  [[nodiscard]] std::span<const Address> stack_of(std::uint32_t site) const {
    if (site == 0) return {};
    return frames_.span().subspan(sites_[site - 1].first_frame, sites_[site - 1].depth);
  }
  [[nodiscard]] wire::Amount allocated_at(std::uint32_t site) const {
    return site == 0 ? wire::Amount{} : sites_[site - 1].allocated;
  }

 private:
  struct Site {
    std::size_t first_frame;
    std::size_t depth;
    wire::Amount allocated;
  };

  platform::OwnVector<Site> sites_;
  platform::OwnVector<Address> frames_;
  IndexTable by_stack_;
};

}  // namespace gleaner::runtime
