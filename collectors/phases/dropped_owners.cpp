#include "collectors/phases/dropped_owners.hpp"

#include "collectors/phases/dead_trace.hpp"
#include "runtime/heap/sweep.hpp"
#include "runtime/heap/types.hpp"

namespace gleaner::collectors {
namespace {

/// A large object is searched a piece at a time, so that the job's limit is kept.
constexpr Bytes kPiece = 4_KiB;

bool is_malloc(const Slot& slot) { return heap.descriptor(slot.block).has(BlockDescriptor::kExplicit); }

/// Whether `address` looks like the count of a std::shared_ptr that has several owners: a virtual table, then two small
/// 32-bit numbers.
bool is_shared_count(Address address) {
  const Slot slot = heap.find(address);
  if (!slot.in_use() || slot.address != address || !is_malloc(slot)) return false;
  constexpr Word kPlausible = Word{1} << 24;
  const Address table(address.load());
  const Word counts = (address + sizeof(Word)).load();
  const Word strong = counts & 0xffffffff;
  const Word weak = counts >> 32;
  return table.value() >= kPageBytes && table.value() % sizeof(Word) == 0 && !heap.contains(table) && strong >= 2 &&
         strong < kPlausible && weak >= 1 && weak < kPlausible;
}

}  // namespace

void DroppedOwners::watch(const Pause& pause) {
  held_.clear();
  suspects_.clear();
  pending_.clear();
  visited_.clear();
  if (!runtime::has_finalizable_types()) return;
  for (const runtime::Root& root : pause.roots()) {
    if (root.kind != runtime::RootKind::stack && root.kind != runtime::RootKind::registers) continue;
    for_each_unaligned_pointer(root.range, [&](Address, Address target) {
      const Slot slot = heap.find(target);
      if (slot.in_use() && is_malloc(slot) &&
          slot_state::flip_if(*slot.state, {doomed_by(trace_).mask, 0}, slot_state::kDoomed, false))
        held_.push_back({slot});
    });
  }
  std::sort(held_.begin(), held_.end(), [](const Held& a, const Held& b) { return a.block.address < b.block.address; });
}

DroppedOwners::Held* DroppedOwners::find_held(Address target) {
  Held* held = std::upper_bound(held_.begin(), held_.end(), target,
                                [](Address sought, const Held& each) { return sought < each.block.address; });
  return held != held_.begin() && held[-1].block.range().contains(target) ? held - 1 : nullptr;
}

void DroppedOwners::unwatch(const Held& held) const {
  slot_state::flip_if(*held.block.state, watched_by(trace_), slot_state::kDoomed, true);
}

void DroppedOwners::note_group(Address group, std::span<const Address> targets) {
  const platform::Locked guard(lock_);
  for (const Address target : targets) {
    Held* held = find_held(target);
    if (held == nullptr || held->shared) continue;
    held->shared = held->group && held->group != group;
    held->group = group;
    if (held->shared) unwatch(*held);
  }
}

void DroppedOwners::end_watch() {
  platform::ScopedVector<Address> groups;
  for (const Held& held : held_) {
    unwatch(held);
    if (held.group && !held.shared) groups.push_back(held.group);
  }
  std::sort(groups.begin(), groups.end());
  for (const Address group : std::span(groups.begin(), std::unique(groups.begin(), groups.end()))) {
    const Slot first = heap.find(group);
    if (!first) continue;
    const Slots slots = heap.slots_of(first.block);
    for (unsigned at = first.index; at < std::min(first.index + DeadTrace::kGroupSlots, slots.count); at += 64) {
      platform::for_each_bit(only_constructed(slots, at, find_dying(slots, at, trace_)),
                             [&](unsigned index) { suspects_.push_back(slots[at + index].address); });
    }
  }
}

void DroppedOwners::visit(Address where, Address target, Range source) {
  const Slot slot = heap.find(target);
  if (!slot) return;
  if (unreached_by(trace_).matches(slot_state::load(slot.state))) {
    // One with a destructor to run is an owner in its own right.
    const runtime::SlotClass* slot_class = heap.blocks[slot.block].slot_class.load(std::memory_order_acquire);
    if (slot_class == nullptr || (slot_class->type->is_finalizable() && !slot.is_spent())) return;
    if (!slot_state::flip_if(*slot.state, doomed_by(trace_), slot_state::kDoomed, true)) return;
    visited_.push_back(slot.state);
    pending_.push_back(slot.address);
    return;
  }
  Held* held = find_held(target);
  if (held == nullptr) return;
  // A shared_ptr is a pointer to the object, then one to its count.
  const bool counted = is_shared_count(target) || (where + 2 * sizeof(Word) <= source.end &&
                                                   is_shared_count(Address((where + sizeof(Word)).load())));
  if (counted) return;
  held->shared |= held->owner && held->owner != suspect_;
  held->owner = suspect_;
}

bool DroppedOwners::search(const Marker::Job& job) {
  for (unsigned done = 1; !pending_.empty() || !suspects_.empty(); ++done) {
    if (done % 16 == 0 && job.limit.reached()) return false;
    if (pending_.empty()) pending_.push_back(suspect_ = suspects_.pop_back());
    const Address start = pending_.pop_back();
    const Slot slot = heap.find(start);
    const BlockDescriptor descriptor = slot ? descriptor_to_scan(slot) : BlockDescriptor{};
    if (!descriptor.has(BlockDescriptor::kScanned)) continue;
    if (start + kPiece < slot.range().end) pending_.push_back(start + kPiece);
    for_each_pointer(Range::sized(start, kPiece + sizeof(Word)).within(slot.range()),
                     descriptor.has(BlockDescriptor::kUnaligned),
                     [&](Address where, Address target) { visit(where, target, slot.range()); });
  }
  for (SlotState* state : visited_) slot_state::flip_if(*state, dead_after(trace_), slot_state::kDoomed, true);
  visited_.reset();
  return true;
}

void DroppedOwners::mark(Tracer& tracer) const {
  for (const Held& held : held_) {
    if (held.owner && !held.shared) tracer.mark(held.owner);
  }
}

}  // namespace gleaner::collectors
