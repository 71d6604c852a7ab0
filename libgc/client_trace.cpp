#include "libgc/client_trace.hpp"

#include "runtime/heap/blocks.hpp"
#include "runtime/heap/sweep.hpp"

namespace gleaner::libgc {

using collectors::Tracer;

namespace {

/// A finalizer's thread is counted before it leaves the queue, so the queue is read first.
bool has_unfinished_finalizers() {
  return client.connection().finalizations_ready != 0 || client.connection().finalizing_threads != 0;
}

}  // namespace

bool ClientTrace::allows_cycle() const {
  return !has_revived_in_cycle_ && !(has_revived_procedural_ && has_unfinished_finalizers());
}

// Doomed objects count as marked, since a C++ destructor may yet read them.
void ClientTrace::list_marked_custom_objects(platform::OwnVector<Group>& groups) {
  const BlockSpan used = heap.used(Half::pointer_free);
  for (BlockIndex block = used.begin; block < used.end; ++block) {
    if (!client.is_custom(client.kind_of(block))) continue;
    if (!heap.descriptor(block).has(BlockDescriptor::kAttached)) {
      set_descriptor_flag(block, BlockDescriptor::kAttached, true);
      flagged_.push_back(block);
    }
    const Slots slots = heap.slots_of(block);
    for (unsigned at = 0; at < slots.count; at += 64) {
      const std::uint64_t marked =
          collectors::kAllObjects.find(slots.state + at, slots.count - at) & ~slots.find(dead_after(trace()), at);
      if (marked != 0) groups.push_back({block, at, marked});
    }
  }
}

void ClientTrace::begin(collectors::Marker& marker, unsigned workers) {
  marker_ = &marker;
  workers_ = workers;
  visits_ = 0;
  platform::ScopedVector<Group> groups;
  if (client.has_custom_kinds()) list_marked_custom_objects(groups);
  marker.report_attached(client.has_custom_kinds());
  run([&] {
    for (const Address target : early_targets_) mark(target);
    for (const Range range : early_ranges_) scan(range);
    client.hooks().push_roots();
    for (const Group group : groups) {
      const Slots slots = heap.slots_of(group.block);
      platform::for_each_bit(group.slots, [&](unsigned index) { visit(slots[group.first + index]); });
      visit_pending();
    }
  });
  early_targets_.clear();
  early_ranges_.clear();
}

void ClientTrace::run(FunctionRef<void()> seed) {
  bool is_first = true;
  do {
    marker_->seed(false, [&](Tracer& tracer) {
      tracer_ = &tracer;
      if (std::exchange(is_first, false)) seed();
      visit_pending();
      tracer_ = nullptr;
    });
    marker_->drain({.workers = workers_});
    marker_->take_reported(pending_);
    if (pending_.empty() && std::exchange(has_new_mark_bits_, false)) apply_mark_bits();
  } while (!pending_.empty());
}

void ClientTrace::end() {
  const bool revived = procedural_visits_ != procedural_before_reviving_;
  const bool may_be_left = trace() == Trace::young || has_unfinished_finalizers();
  has_revived_procedural_ = revived || (has_revived_procedural_ && may_be_left);
  has_revived_in_cycle_ = revived && heap.is_marked_concurrently.load(std::memory_order_relaxed);
  for (const BlockIndex block : flagged_) set_descriptor_flag(block, BlockDescriptor::kAttached, false);
  flagged_.clear();
  forget_mark_bits();
  std::exchange(marker_, nullptr)->report_attached(false);
}

void ClientTrace::visit(const Slot& slot) {
  const Object object = client.describe(slot);
  // The marker also reports the keys of weak maps, and objects that were freed during a cycle.
  if (!client.is_custom(object.kind) || !is_allocated(slot)) return;
  ++visits_;
  if (client.layout_of(object.kind) == Layout::procedural) ++procedural_visits_;
  client.hooks().mark_object(object);
}

void ClientTrace::visit_pending() {
  while (!pending_.empty()) visit(heap.find(pending_.pop_back()));
}

void ClientTrace::mark(Address target) {
  if (!heap.contains(target) || ignored_.contains(target)) return;
  if (tracer_ == nullptr) {
    const NoStop no_stop;
    return early_targets_.push_back(target);
  }
  // A chain of custom objects is followed here, since each turn of the marker would advance it by only one.
  const BlockIndex block = heap.block_at(target);
  const unsigned flags = heap.descriptor(block).flags & (BlockDescriptor::kAttached | BlockDescriptor::kScanned);
  if (flags != BlockDescriptor::kAttached || heap.blocks[block].noted) return tracer_->mark(target);
  const Slot slot = heap.find(target);
  if (slot && slot_state::flip_if(*slot.state, unreached_by(trace()), bit_of(trace()), false))
    pending_.push_back(slot.address);
}

void ClientTrace::scan(Range range) {
  range = {range.begin.up(sizeof(Word)), range.end.down(sizeof(Word))};
  if (range.empty()) return;
  if (tracer_ == nullptr) {
    const NoStop no_stop;
    return early_ranges_.push_back(range);
  }
  has_scanned_heap_ |= heap.contains(range.begin);
  constexpr Bytes kLongestByWords = 256;
  if (range.size() > kLongestByWords && ignored_.empty()) return tracer_->scan(range, false);
  collectors::for_each_pointer(range, false, [&](Address, Address target) { mark(target); });
}

void ClientTrace::mark_children(const Slot& slot, bool ignores_self) {
  if (ignores_self) ignored_ = slot.range();
  if (heap.descriptor(slot.block).has(BlockDescriptor::kScanned)) {
    collectors::for_each_pointer(slot.range(), false, [&](Address, Address target) { mark(target); });
  } else {
    visit(slot);
  }
  ignored_ = {};
}

bool ClientTrace::may_have_unmarked_children(const Slot& slot) const {
  if (!heap.descriptor(slot.block).has(BlockDescriptor::kScanned)) return client.is_custom(client.kind_of(slot.block));
  bool found = false;
  collectors::for_each_pointer(
      slot.range(), false, [&](Address, Address target) { found = found || matches(unreached_by(trace()), target); });
  return found;
}

bool ClientTrace::is_marked(Object object) {
  if (const MarkBit* bit = mark_bits_.find(object.start)) return bit->marked;
  if (is_uncollectable(object.kind)) return true;
  if (tracer_ != nullptr) tracer_->flush();
  if (marker_ != nullptr) return !is_lost(object.start, trace());
  const NoStop no_stop;
  if (const Slot unswept = heap.find(object.start)) sweep_if_needed(unswept.block);
  const Slot slot = heap.find(object.start);
  // An old object's state has a bit set where a young one's has its age.
  return slot.in_use() && (slot_state::load(slot.state) & slot_state::kAgeMask) != 0;
}

void ClientTrace::set_marked(Object object, bool marked) {
  const NoStop no_stop;
  mark_bits_.erase(object.start);
  mark_bits_.insert({object.start, marked});
  has_new_mark_bits_ |= marked;
}

// This waits until the trace has run dry, so that an object which the trace reaches by itself is still scanned.
void ClientTrace::apply_mark_bits() {
  for (const MarkBit& bit : mark_bits_.entries()) {
    const Slot slot = heap.find(bit.key);
    if (!bit.marked || !slot || !slot_state::flip_if(*slot.state, unreached_by(trace()), bit_of(trace()), false))
      continue;
    // Later traces will visit a custom object, so its pointers must stay valid.
    pending_.push_back(slot.address);
  }
}

void ClientTrace::forget_mark_bits() {
  mark_bits_.erase_if([](const MarkBit&) { return true; });
}

}  // namespace gleaner::libgc
