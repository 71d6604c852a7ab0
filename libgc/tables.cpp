#include "libgc/tables.hpp"

#include "platform/frames.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/range_set.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::libgc {
namespace {

using platform::OwnVector;

/// By a hash of the block: whether an entry's key may lie in it. This spares most explicit frees the lock. Flags are
/// set under the lock, and cleared only in pauses.
constinit std::array<Relaxed<bool>, 8192> holds_finalizer{}, holds_link{};

constinit OwnVector<Finalization> queue;
constinit std::size_t queue_head = 0;

constinit OwnVector<Range> added_roots;
constinit RangeSet excluded;
/// Those of them that apply in this pause.
constinit RangeSet hidden;
/// A root during a pause.
constinit OwnVector<Word> root_words;

/// The flag of the object that holds `address`, which is in the heap.
Relaxed<bool>& flag_of(std::array<Relaxed<bool>, 8192>& flags, Address address) {
  return flags[heap.slots_of(heap.block_at(address)).block % flags.size()];
}

void flag_link(const LinkEntry& entry) {
  if (heap.contains(entry.key)) flag_of(holds_link, entry.key) = true;
}

void flag_finalizer(const FinalizerEntry& entry) { flag_of(holds_finalizer, entry.key) = true; }

void publish_queue_length() { attached.load()->finalizations_ready = queue.size() - queue_head; }

void take_out_exclusions(OwnVector<Root>& roots) {
  if (excluded.runs().empty()) return;
  // Programs exclude their fibers' stacks, and count on the running ones being scanned as stacks.
  hidden.clear();
  for (const Range run : excluded.runs()) {
    const auto runs_on_it = [&](const StoppedThread& thread) {
      return run.contains(platform::stack_pointer(*thread.context));
    };
    if (std::ranges::none_of(stopped_threads(), runs_on_it)) hidden.add(run);
  }
  platform::ScopedVector<Root> listed;
  listed.swap(roots);
  for (Root root : listed) {
    if (root.kind != RootKind::mapping) {
      roots.push_back(root);
      continue;
    }
    hidden.for_each_outside(root.range, [&](Range part) {
      root.range = part;
      roots.push_back(root);
    });
  }
}

}  // namespace

constinit Registry<FinalizerEntry> finalizers;
constinit std::array<Registry<LinkEntry>, 2> links;
constinit Registry<KeptEntry> kept;

void add_finalizer(const FinalizerEntry& entry) {
  finalizers.put(entry);
  flag_finalizer(entry);
}

bool add_link(LinkKind kind, LinkEntry entry) {
  const Slot holder = heap.find(entry.key);
  entry.unscanned =
      entry.unscanned && !(holder && !heap.descriptor(holder.block).has(BlockDescriptor::kExplicit)) &&
      !(holder && kind_of(holder) == Kind::uncollectable) &&
      std::none_of(added_roots.begin(), added_roots.end(), [&](Range range) { return range.contains(entry.key); });
  flag_link(entry);
  return links[static_cast<unsigned>(kind)].put(entry);
}

bool may_have_entries(const Slot& slot) {
  const std::size_t index = slot.block % holds_link.size();
  return holds_finalizer[index] || holds_link[index];
}

void forget_entries(const Slot& slot) {
  finalizers.erase(slot.address);
  if (!flag_of(holds_link, slot.address)) return;
  for (Registry<LinkEntry>& table : links) {
    if (table.size() < slot.size / sizeof(Word)) {
      table.erase_if(Trace::whole, [&](const LinkEntry& entry) { return slot.range().contains(entry.key); });
      continue;
    }
    for (Address word = slot.address; word < slot.range().end; word += sizeof(Word)) table.erase(word);
  }
}

void age_tables(Trace trace) {
  finalizers.age(trace);
  kept.age(trace);
  for (Registry<LinkEntry>& table : links) table.age(trace);
  if (trace == Trace::young) return;
  for (auto* flags : {&holds_finalizer, &holds_link}) {
    for (Relaxed<bool>& flag : *flags) {
      if (flag) flag = false;
    }
  }
  finalizers.for_each(trace, flag_finalizer);
  for (const Registry<LinkEntry>& table : links) table.for_each(trace, flag_link);
}

void queue_finalization(const FinalizerEntry& entry) {
  queue.push_back({entry.key.as(), entry.finalizer});
  publish_queue_length();
}

bool take_finalization(Finalization& next) {
  if (queue_head == queue.size()) return false;
  next = queue[queue_head++];
  if (2 * queue_head >= queue.size()) {
    queue.set_end(std::copy(queue.begin() + queue_head, queue.end(), queue.begin()));
    queue_head = 0;
  }
  publish_queue_length();
  return true;
}

void add_roots(Range range) {
  if (!range.empty() && std::find(added_roots.begin(), added_roots.end(), range) == added_roots.end())
    added_roots.push_back(range);
}

void remove_roots(Range range) {
  added_roots.set_end(std::remove_if(added_roots.begin(), added_roots.end(),
                                     [&](Range added) { return added.within(range) == added; }));
}

void exclude_roots(Range range) { excluded.add(range); }
void clear_exclusions() { excluded.clear(); }

void amend_roots(RootScope scope, OwnVector<Root>& roots) {
  if (!is_attached()) return;
  take_out_exclusions(roots);

  // Outside the heap, added roots are listed already, as all memory is.
  for (const Range range : added_roots) {
    const Slot slot = heap.find(range.begin);
    if (slot.in_use()) roots.push_back({range.within(slot.range()), RootKind::kernel, 0, "GC_add_roots"});
  }
  // A coroutine may run on a stack that it allocated as pointer-free.
  for (const StoppedThread& thread : stopped_threads()) {
    const Slot slot = heap.find(platform::stack_pointer(*thread.context));
    if (slot.in_use() && !heap.descriptor(slot.block).has(BlockDescriptor::kScanned))
      roots.push_back({slot.range(), RootKind::stack, thread.id, {}});
  }

  const Trace trace = scope == RootScope::young ? Trace::young : Trace::whole;
  const auto hold = [](Address address) {
    if (heap.contains(address)) root_words.push_back(address.value());
  };
  root_words.clear();
  finalizers.for_each(trace, [&](const FinalizerEntry& entry) { hold(entry.other()); });
  kept.for_each(trace, [&](const KeptEntry& entry) { hold(entry.key); });
  for (const Finalization& waiting : queue.span().subspan(queue_head)) {
    hold(Address::of(waiting.object));
    hold(Address::of(waiting.finalizer.data));
  }
  if (root_words.empty()) return;
  roots.push_back({{Address::of(root_words.begin()), Address::of(root_words.end())}, RootKind::kernel, 0, "libgc"});
}

}  // namespace gleaner::libgc
