#include "collectors/phases/dead_trace.hpp"

namespace gleaner::collectors {
namespace {

/// A worker takes about as long to wake as these take to trace.
constexpr std::size_t kFewBlocks = 8;

void scan_selected(Tracer& tracer, const Slots& slots, unsigned first, std::uint64_t selected) {
  const BlockDescriptor descriptor = heap.descriptor(slots.block);
  if (descriptor.has(BlockDescriptor::kLarge | BlockDescriptor::kAttached)) {
    platform::for_each_bit(selected, [&](unsigned index) {
      const Slot slot = slots[first + index];
      const BlockDescriptor own = descriptor_to_scan(slot);
      if (own.has(BlockDescriptor::kScanned)) tracer.scan_in_pieces(slot.range(), own.has(BlockDescriptor::kUnaligned));
    });
  } else if (descriptor.has(BlockDescriptor::kScanned)) {
    tracer.scan(slots, first, selected);
  }
}

}  // namespace

bool DeadTrace::finish_block(Lane& lane, Purpose purpose, const Marker::Job& job, Select select, Report report) {
  const auto trace = [&](FunctionRef<void(Tracer&)> start) {
    const bool complete = lane.marker.run_alone(purpose, job, start);
    if (!lane.marker.watched_targets.empty()) report(lane.group, lane.marker.watched_targets.span());
    lane.marker.watched_targets.clear();
    return complete;
  };
  if (!trace([](Tracer&) {})) return false;
  // The program may have freed the block by hand since it was added, and the block may have a new use.
  const Slots slots = heap.slots_of(lane.block);
  while (slots.block == lane.block && lane.next_slot < slots.count) {
    const unsigned first = std::exchange(lane.next_slot, std::min(lane.next_slot + kGroupSlots, slots.count));
    lane.group = slots[first].address;
    const auto start = [&](Tracer& tracer) {
      for (unsigned at = first; at < lane.next_slot; at += 64) scan_selected(tracer, slots, at, select(slots, at));
    };
    if (!trace(start)) return false;
  }
  lane.block = runtime::kNoBlock;
  return true;
}

bool DeadTrace::run(Purpose purpose, const Marker::Job& job, Select select, Report report) {
  for (Lane* lane : lanes_) {
    if (lane != nullptr && lane->block != runtime::kNoBlock && !finish_block(*lane, purpose, job, select, report))
      return false;
  }
  std::atomic<bool> stopped{false};  // Relaxed: it is read for the last time after the workers have been joined.
  run_together(job.workers, [&](unsigned worker) {
    if (worker == 0 && blocks_.size() > kFewBlocks) recruit();
    while (!stopped.load(std::memory_order_relaxed)) {
      const std::size_t position = next_block_.fetch_add(1, std::memory_order_relaxed);
      if (position >= blocks_.size()) return;
      if (lanes_[worker] == nullptr) lanes_[worker] = platform::own_new<Lane>(trace_);
      Lane& lane = *lanes_[worker];
      lane.block = blocks_[position];
      lane.next_slot = 0;
      if (!finish_block(lane, purpose, job, select, report) || job.limit.reached())
        stopped.store(true, std::memory_order_relaxed);
    }
  });
  if (stopped.load(std::memory_order_relaxed)) return false;
  blocks_.clear();
  next_block_ = 0;
  return true;
}

bool DeadTrace::take_found_malloc() {
  bool found = false;
  for (Lane* lane : lanes_) found |= lane != nullptr && lane->marker.take_found_malloc();
  return found;
}

void DeadTrace::reset() {
  for (Lane* lane : lanes_) {
    if (lane == nullptr) continue;
    lane->marker.reset();
    lane->block = runtime::kNoBlock;
  }
  blocks_.reset();
  next_block_ = 0;
}

}  // namespace gleaner::collectors
