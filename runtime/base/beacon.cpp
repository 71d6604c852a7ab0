#include "runtime/base/beacon.hpp"

#include <bit>

#include "platform/descriptor.hpp"
#include "platform/sync.hpp"
#include "platform/tool_link.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/wire.hpp"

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
    const auto words = std::bit_cast<wire::CounterWords>(
        wire::Counters{read_statistics(), ledger.used(), ledger.leaked_bytes, ledger.swapped_bytes});
    for (std::size_t index = 0; index < words.size(); ++index) {
      const std::atomic_ref shown(beacon.counters[index]);
      if (shown.load(std::memory_order_relaxed) == words[index]) continue;
      shown.store(words[index], std::memory_order_relaxed);
      changed = true;
    }
  }
}

void publish_progress(Bytes total, Bytes added) {
  const Bytes step = std::bit_floor(std::max(std::clamp(total / 64, 64_KiB, 1_MiB), ledger.used() / 128));
  if (total % step < added) publish_counters();
}

void publish_obstacle(wire::Task task, const char* reason) {
  publish_counters();
  if (made_in != platform::process_generation()) return;  // Another thread is making the page.
  auto& beacon = *Address::of(&page).as<wire::Beacon>();
  wire::Obstacle& shown = beacon.obstacles[static_cast<unsigned>(task)];
  wire::Obstacle next{shown.reason[0] != '\0' ? shown.since : platform::now(), {}};
  if (reason != nullptr) std::strncpy(next.reason.data(), reason, next.reason.size() - 1);
  if (next.reason == shown.reason) return;
  // Sequentially consistent, so that the text changes only while the count is odd.
  ++std::atomic_ref(beacon.obstacle_changes);
  shown = next;
  ++std::atomic_ref(beacon.obstacle_changes);
}

const char* published_obstacle(wire::Task task) {
  if (made_in != platform::process_generation()) return "";
  return Address::of(&page).as<wire::Beacon>()->obstacles[static_cast<unsigned>(task)].reason.data();
}

}  // namespace gleaner::runtime
