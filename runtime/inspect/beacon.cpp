#include "runtime/inspect/beacon.hpp"

#include <bit>

#include "platform/descriptor.hpp"
#include "platform/tool_link.hpp"
#include "runtime/inspect/wire.hpp"
#include "runtime/ledger.hpp"

namespace gleaner::runtime {
namespace {

alignas(kPageBytes) constinit std::array<std::byte, kPageBytes> page{};
/// The process generation for which a thread has begun to make the page, and for which it is made. A child must not
/// write to the one that it inherits.
constinit std::atomic<std::uint64_t> claimed_in{0}, made_in{0};

}  // namespace

void publish_counters() {
  auto& beacon = *Address::of(&page).as<wire::Beacon>();
  if (const std::uint64_t generation = platform::process_generation(); made_in != generation) [[unlikely]] {
    if (claimed_in.exchange(generation) == generation) return;
    platform::share_page(Address::of(&page));
    beacon.identity = {};
    made_in = generation;
  }
  // A thread that was held up writes old values. It then finds them changed, so the last word is a current one.
  for (bool changed = true; std::exchange(changed, false);) {
    const auto words = std::bit_cast<wire::CounterWords>(wire::Counters{read_statistics(), ledger.used()});
    for (std::size_t index = 0; index < words.size(); ++index) {
      const std::atomic_ref shown(beacon.counters[index]);
      if (shown.load(std::memory_order_relaxed) == words[index]) continue;
      shown.store(words[index], std::memory_order_relaxed);
      changed = true;
    }
  }
}

}  // namespace gleaner::runtime
