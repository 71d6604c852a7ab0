#include "collectors/control/fault_watch.hpp"

#include "collectors/phases/cards.hpp"
#include "collectors/policy/tuning.hpp"
#include "platform/process_copy.hpp"
#include "runtime/base/options.hpp"
#include "runtime/heap/quarantine.hpp"

namespace gleaner::collectors {
namespace {

using namespace std::chrono_literals;
using runtime::BlockSpan;

/// The faults on a smaller object take less time than a pause may.
constexpr BlockIndex kLeastBlocks = 8_MiB / runtime::kBlockBytes;
/// An object is being rewritten if this many neighbouring pages have faulted.
constexpr std::size_t kLeastStretch = 1_MiB / kPageBytes;
/// Pauses scan what is exempt, and this much takes them about 5 ms.
constexpr Bytes kMostExempt = 128_MiB;
constexpr Duration kExemption = 20s, kShortestPeriod = 2ms;

/// Each object of kLeastBlocks or more has a block whose index is a multiple of that number.
void for_each_large_protected(FunctionRef<void(BlockSpan)> visit) {
  const BlockIndex top = heap.used(runtime::Half::scanned).end;
  for (BlockIndex block = 0; block < top; block += kLeastBlocks) {
    if (!cards::was_protected(block) || !heap.descriptor(block).has(BlockDescriptor::kLarge)) continue;
    // The program may free the object meanwhile. A wrong range only changes what is protected, which is always safe.
    const Slot object = heap.find(heap.range(BlockSpan{block, block + 1}).begin);
    if (!object || object.range().size() < kLeastBlocks * runtime::kBlockBytes) continue;
    const BlockIndex end = std::min(heap.block_at(object.range().end - 1) + 1, top);
    visit({object.block, end});
    block = std::max(block, (end - 1) / kLeastBlocks * kLeastBlocks);
  }
}

/// A page full of pointers takes as long to scan as to fault on, and the scan would fall in a pause.
bool is_cheap_to_scan(Range range) {
  constexpr Bytes kSamples = 64, kMostPointers = 4;
  range = range.within(heap.range(heap.used(runtime::Half::scanned)));
  if (range.empty() || runtime::heap_has_guard_pages) return false;
  Bytes pointers = 0;
  for (Bytes sample = 0; sample < kSamples; ++sample) {
    // The place in the page varies too, so that no field of an array's elements is passed over.
    const Address page = (range.begin + range.size() / kSamples * sample).down(kPageBytes);
    pointers += heap.contains(Address((page + sample * sizeof(Word)).load())) ? 1 : 0;
  }
  return pointers <= kMostPointers;
}

}  // namespace

void FaultWatch::exempt_if_rewritten(BlockSpan object, Instant now) {
  const Range range = heap.range(object);
  if (cards::exempt_bytes() + range.size() > kMostExempt || !is_cheap_to_scan(range) ||
      cards::harvest_longest_stretch(object) < kLeastStretch)
    return;
  if (cards::exempt_bytes() == 0) exempt_until_ = now + kExemption;
  cards::exempt(range);
}

Duration FaultWatch::look() {
  const Duration period = std::max(runtime::pause_goal() / 2, kShortestPeriod);
  const Instant now = platform::now();
  if (now < last_look_ + period / 2) return period;
  const Duration since = now - std::exchange(last_look_, now);
  if (now >= exempt_until_ || !std::ranges::all_of(cards::exempt_ranges(), is_cheap_to_scan)) cards::end_exemptions();

  const std::uint64_t before = std::exchange(faults_, platform::minor_faults());
  const bool is_storm = tuning::cost_of_faults(faults_ - before) >= std::min(since, period) / 4;
  bool is_at_risk = false;
  for_each_large_protected([&](BlockSpan object) {
    is_at_risk |= heap.range(object).size() <= kMostExempt;
    if (is_storm) exempt_if_rewritten(object, now);
  });
  return is_at_risk ? period : platform::kForever;
}

}  // namespace gleaner::collectors
