#include "libgc/finalization.hpp"

#include "libgc/tables.hpp"

namespace gleaner::libgc::finalization {
namespace {

struct HiddenLink {
  Address link;
  Word value;
};
constinit platform::OwnVector<HiddenLink> hidden;
constinit bool has_plain_links = false;

bool matches(platform::BytePattern pattern, Address object) {
  const Slot slot = heap.find(object);
  return slot && pattern.matches(*slot.state);
}

bool was_freed(Address address) { return heap.contains(address) && !heap.find(address).in_use(); }

void clear_links(LinkKind kind, Trace trace) {
  links[static_cast<unsigned>(kind)].erase_if(trace, [&](const LinkEntry& entry) {
    if (was_freed(entry.key)) return true;
    if (!matches(unreached_by(trace), entry.target) && !was_freed(entry.target)) return false;
    entry.key.store(0);
    return true;
  });
}

void mark_children(Tracer& tracer, const FinalizerEntry& entry) {
  const Slot slot = heap.find(entry.key);
  if (!heap.descriptor(slot.block).has(BlockDescriptor::kScanned)) return;
  for_each_pointer(slot.range(), false, [&](Address, Address target) {
    if (entry.order != Order::ignore_self || !slot.range().contains(target)) tracer.mark(target);
  });
}

/// An object that a C++ destructor may yet use does not count.
bool is_dead(const FinalizerEntry& entry, Trace trace) { return matches(dead_after(trace), entry.key); }

void mark_in_order(Marker& marker, libgc::Link& link) {
  const Trace trace = marker.trace();
  libgc::finalizers.for_each(trace, [&](const FinalizerEntry& entry) {
    if (entry.order == Order::none || !is_dead(entry, trace)) return;
    // One at a time, to see which of them reach themselves.
    marker.run({}, 1, [&](Tracer& tracer, std::size_t) { mark_children(tracer, entry); });
    if (!is_dead(entry, trace)) link.finalization_cycle = ~entry.key.value();
  });
}

void queue_dead(Marker& marker, unsigned workers, bool last_resort) {
  const Trace trace = marker.trace();
  platform::ScopedVector<Address> queued;
  libgc::finalizers.erase_if(trace, [&](const FinalizerEntry& entry) {
    if ((entry.order == Order::unreachable) != last_resort || !is_dead(entry, trace)) return false;
    libgc::queue_finalization(entry);
    queued.push_back(entry.key);
    return true;
  });
  if (queued.empty()) return;
  marker.run({.workers = workers}, 1, [&](Tracer& tracer, std::size_t) {
    for (const Address object : queued) tracer.mark(object);
  });
}

}  // namespace

void hide_links(Trace trace, bool concurrent) {
  if (trace == Trace::whole) has_plain_links = false;
  for (const auto& table : links) {
    table.for_each(trace, [&](const LinkEntry& entry) {
      if (!entry.unscanned || was_freed(entry.key)) return;
      const Word value = entry.key.load();
      if (!heap.find(entry.target).range().contains(Address(value & runtime::kAddressMask))) return;
      has_plain_links = true;
      if (concurrent) return;
      hidden.push_back({entry.key, value});
      entry.key.store(0);
    });
  }
}

void restore_links() {
  for (const HiddenLink& each : hidden) each.link.store(each.value);
  hidden.clear();
}

bool needs_one_pause() { return has_plain_links; }

void process(Marker& marker, unsigned workers) {
  libgc::Link* link = libgc::attached;
  if (link == nullptr) return;
  const Trace trace = marker.trace();
  // A malloc block that holds a hidden link has been marked by now, so none of the tracing below reads one.
  restore_links();
  clear_links(LinkKind::brief, trace);
  mark_in_order(marker, *link);
  queue_dead(marker, workers, false);
  queue_dead(marker, workers, true);
  clear_links(LinkKind::lasting, trace);
  for (auto& table : links)
    table.erase_if(trace, [&](const LinkEntry& entry) { return matches(dead_after(trace), entry.key); });
  libgc::age_tables(trace);
  link->young_in_a_row = trace == Trace::young ? link->young_in_a_row + 1 : 0;
  ++link->collections;
}

}  // namespace gleaner::libgc::finalization
