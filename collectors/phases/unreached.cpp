#include "collectors/phases/unreached.hpp"

#include "runtime/base/check.hpp"
#include "runtime/heap/lost_blocks.hpp"
#include "runtime/heap/sweep.hpp"
#include "runtime/references/destructor_queue.hpp"

namespace gleaner::collectors {
namespace {

using runtime::Kind;
using runtime::LeakPolicy;
using runtime::SlotClass;

/// Where no malloc block is unexplained, one block of dead objects in this many is traced, to see if any are disowned.
constexpr std::size_t kSampleEvery = 64;
/// A sample can miss an owner of an old block, which then stays as an orphan. Orphans of this size end the sampling.
constexpr Bytes kMostOrphaned = 128_KiB;

/// A malloc block that must count as a root even if the only visible pointer to it is in a dead object.
bool is_always_held(const SlotClass& slot_class) {
  return slot_class.type->kind == Kind::uncollectable || slot_class.hides_pointers;
}

/// A malloc block that would go with a dead object, unless something else turns out to hold it too.
bool is_claimed_by_the_dead(const Slot& slot) {
  const SlotState state = slot_state::load(slot.state);
  return (state & slot_state::kDoomed) != 0 || (state & slot_state::kAgeMask) == slot_state::kDisowned;
}

/// Dooms the dead slots that are not spent, and says whether there were any.
bool doom_unspent(const Slots& slots, Trace trace, bool concurrent) {
  bool any = false;
  for (unsigned at = 0; at < slots.count; at += 64) {
    const std::uint64_t dying = slots.find(dead_after(trace), at) & ~slots.find(slot_state::kIsSpent, at);
    any |= dying != 0;
    if (concurrent) {
      platform::for_each_bit(dying, [&](unsigned index) {
        slot_state::flip_if(slots.state[at + index], dead_after(trace), slot_state::kDoomed, true);
      });
    } else if (dying != 0) {
      platform::rewrite_bytes(slots.state + at, 64, [trace](platform::ByteVector states) {
        return states | (dead_after(trace).matches(states) & ~slot_state::kIsSpent.matches(states) &
                         platform::each(slot_state::kDoomed));
      });
    }
  }
  return any;
}

std::uint64_t find_disowned(const Slots& slots, unsigned first, Trace trace) {
  return slots.find(dead_after(trace), first) & slots.find({slot_state::kAgeMask, slot_state::kDisowned}, first);
}

constexpr auto kIgnoreReport = [](Address /*group*/, std::span<const Address> /*targets*/) {};

}  // namespace

void Unreached::begin(const Pause& pause, const platform::OwnVector<BlockIndex>* blocks, Queue queue) {
  GLEANER_CHECK(runtime::is_in_pause(), "the world is stopped");
  queue_ = queue;
  listed_ = blocks;
  all_ = runtime::BlockList::all();
  position_ = 0;
  if (std::exchange(step_, Step::list_dying) != Step::done) dead_.reset();  // The last one was abandoned.
  unexplained_ = orphaned_ >= kMostOrphaned;
  if (trace_ == Trace::whole) orphaned_ = 0;
  unsampled_.clear();
  skipped_blocks_ = 0;
  owners_.watch(pause);
}

bool Unreached::for_each_block(std::uint8_t descriptor_flag, const Limit& limit,
                               FunctionRef<void(const Slots&, const SlotClass&)> visit) {
  for (unsigned visited = 1; position_ < block_count(); ++position_) {
    const BlockIndex block = block_at(position_);
    if (!heap.descriptor(block).has(descriptor_flag)) continue;
    if (visited++ % 16 == 0 && limit.reached()) return false;
    // Only the first block of a large object has a class.
    if (const SlotClass* slot_class = heap.blocks[block].slot_class.load(std::memory_order_acquire))
      visit(heap.slots_of(block), *slot_class);
  }
  position_ = 0;
  return true;
}

// All are doomed before any is traced, so that no trace takes one for a part of another.
bool Unreached::list_dying(const Marker::Job& job) {
  return for_each_block(BlockDescriptor::kDestructible, job.limit,
                        [&](const Slots& slots, const SlotClass& slot_class) {
                          if (slot_class.type->is_finalizable() && doom_unspent(slots, trace_, job.concurrent))
                            dead_.add(slots.block);
                        });
}

void Unreached::doom_queue() {
  marker_.run_alone(Purpose::doom, {}, [&](Tracer& tracer) {
    runtime::destructor_queue::for_each_waiting(trace_, [&](Address object) { tracer.mark(object); });
  });
}

bool Unreached::list_disowned(const Limit& limit) {
  constexpr std::uint8_t kMayLeadToBlocks = BlockDescriptor::kExplicit | BlockDescriptor::kScanned;
  return for_each_block(kMayLeadToBlocks, limit, [&](const Slots& slots, const SlotClass& slot_class) {
    const bool is_malloc = slot_class.type->is_explicit();
    if (is_malloc ? is_always_held(slot_class) : !slot_class.type->has(detail::is_storage)) return;
    bool disowned = false;
    for (unsigned at = 0; at < slots.count; at += 64) {
      const std::uint64_t dead = slots.find(dead_after(trace_), at);
      if (dead == 0) continue;
      unexplained_ |= is_malloc && (dead & ~slots.find(slot_state::kIsReclaimable, at)) != 0;
      disowned |= find_disowned(slots, at, trace_) != 0;
    }
    if (disowned) dead_.add(slots.block);
  });
}

bool Unreached::list_skipped(const Limit& limit) {
  return for_each_block(BlockDescriptor::kDestructible, limit, [&](const Slots& slots, const SlotClass& slot_class) {
    if (slot_class.type->is_finalizable()) return;
    bool any = false;
    for (unsigned at = 0; at < slots.count && !any; at += 64) any = slots.find(dead_after(trace_), at) != 0;
    if (!any) return;
    unexplained_ || skipped_blocks_++ % kSampleEvery == 0 ? dead_.add(slots.block) : unsampled_.push_back(slots.block);
  });
}

bool Unreached::disown_from_skipped(const Marker::Job& job) {
  const auto select = [&](const Slots& slots, unsigned first) {
    return only_constructed(slots, first, slots.find(dead_after(trace_), first));
  };
  return dead_.run(Purpose::disown, job, select, kIgnoreReport);
}

void Unreached::mark_orphans(Tracer& tracer, const Slots& slots, const SlotClass& slot_class) {
  const bool always = is_always_held(slot_class);
  const bool kept = runtime::options.leaks == LeakPolicy::keep || trace_ == Trace::young || always ||
                    (hazards.io_uring && runtime::options.leaks != LeakPolicy::swap);
  if (!kept && !runtime::has_collected_types()) return;
  if (runtime::lost_blocks::is_held(slots.block)) {
    slots.for_each(unreached_by(trace_), [&](const Slot& slot) {
      if (is_claimed_by_the_dead(slot)) tracer.mark(slot.address);
    });
  }
  for (unsigned at = 0; at < slots.count; at += 64) {
    const std::uint64_t unreached = slots.find(always ? unreached_by(trace_) : dead_after(trace_), at);
    if (unreached == 0) continue;
    platform::for_each_bit(
        unreached & ~slots.find(always ? slot_state::kIsSpent : slot_state::kIsReclaimable, at), [&](unsigned index) {
          const Slot slot = slots[at + index];
          if (trace_ == Trace::whole && !always) orphaned_ += slot.size;
          if (kept) return tracer.mark(slot.address);
          // A leak stays intact, so whatever it holds must stay as well. Other leaks do so by themselves.
          for_each_unaligned_pointer(slot.range(), [&](Address, Address target) {
            const Slot held = heap.find(target);
            if (held && (!heap.descriptor(held.block).has(BlockDescriptor::kExplicit) || is_claimed_by_the_dead(held)))
              tracer.mark(target);
          });
        });
  }
}

bool Unreached::mark_orphans(const Marker::Job& job) {
  bool complete = false;
  marker_.seed(job.concurrent, [&](Tracer& tracer) {
    complete = for_each_block(
        BlockDescriptor::kExplicit, job.limit,
        [&](const Slots& slots, const SlotClass& slot_class) { mark_orphans(tracer, slots, slot_class); });
  });
  return complete;
}

bool Unreached::take_step(const Marker::Job& job) {
  const auto dying = [&](const Slots& slots, unsigned first) {
    return only_constructed(slots, first, find_dying(slots, first, trace_));
  };
  const auto disowned = [&](const Slots& slots, unsigned first) { return find_disowned(slots, first, trace_); };
  const auto note_group = [&](Address group, std::span<const Address> targets) { owners_.note_group(group, targets); };
  switch (step_) {
    case Step::list_dying:
      return !runtime::has_finalizable_types() || list_dying(job);
    case Step::doom:
      if (!dead_.run(Purpose::doom, job, dying, note_group)) return false;
      owners_.end_watch();
      if (queue_ == Queue::doomed) doom_queue();
      return true;
    case Step::find_owners:
      if (!owners_.search(job)) return false;
      marker_.seed(job.concurrent, [&](Tracer& tracer) { owners_.mark(tracer); });
      return true;
    case Step::list_disowned:
      return !runtime::has_skipping_types() || list_disowned(job.limit);
    case Step::disown_further:
      return dead_.run(Purpose::disown, job, disowned, kIgnoreReport);
    case Step::list_skipped:
      dead_.take_found_malloc();
      return !runtime::has_skipping_types() || list_skipped(job.limit);
    case Step::disown_sample:
      if (!disown_from_skipped(job)) return false;
      if (!dead_.take_found_malloc()) return true;
      for (const BlockIndex block : unsampled_) dead_.add(block);
      return true;
    case Step::disown:
      return disown_from_skipped(job);
    case Step::orphans:
      return mark_orphans(job);
    case Step::drain:
      if (trace_ == Trace::whole) dead_.reset();
      return marker_.drain(job);
    case Step::done:
      break;
  }
  return true;
}

bool Unreached::run(const Marker::Job& job) {
  for (; step_ != Step::done; step_ = static_cast<Step>(static_cast<unsigned>(step_) + 1)) {
    if (!take_step(job)) return false;
  }
  return true;
}

}  // namespace gleaner::collectors
