#include "libgc/links.hpp"

namespace gleaner::libgc {

LinkResult Links::add(LinkKind kind, Address link, Address target, bool unscanned) {
  const bool replaced = table(kind).erase(link);
  table(kind).insert({link, target, unscanned});
  filter_.add(link);
  has_had_links_ = true;
  has_had_unscanned_ |= unscanned;
  return replaced ? LinkResult::duplicate : LinkResult::done;
}

LinkResult Links::move(LinkKind kind, Address from, Address to, bool unscanned) {
  const Entry* entry = table(kind).find(from);
  if (entry == nullptr) return LinkResult::not_found;
  if (from == to) return LinkResult::done;
  if (table(kind).find(to) != nullptr) return LinkResult::duplicate;
  const Address target = entry->target;
  table(kind).erase(from);
  return add(kind, to, target, unscanned);
}

LinkResult Links::remove(LinkKind kind, Address link) {
  return table(kind).erase(link) ? LinkResult::done : LinkResult::not_found;
}

void Links::forget(const Slot& slot) {
  if (!may_concern(slot)) return;
  for (Registry<Entry>& each : tables_) {
    if (each.size() < slot.size / sizeof(Word)) {
      each.erase_if(Trace::whole, [&](const Entry& entry) { return slot.range().contains(entry.key); });
      continue;
    }
    for (Address word = slot.address; word < slot.range().end; word += sizeof(Word)) each.erase(word);
  }
}

void Links::hide(Trace trace, bool concurrent) {
  if (trace == Trace::whole) needs_hiding_ = false;
  if (!has_had_unscanned_) return;
  for (const Registry<Entry>& each : tables_) {
    each.for_each(trace, [&](const Entry& entry) {
      if (!entry.unscanned || was_freed(entry.key)) return;
      const Word value = entry.key.load();
      if (!heap.find(entry.target).range().contains(Address(value & kAddressMask))) return;
      needs_hiding_ = true;
      if (concurrent) return;
      hidden_.push_back({entry.key, value});
      entry.key.store(0);
    });
  }
}

void Links::restore_hidden() {
  for (const Hidden& each : hidden_) each.link.store(each.value);
  hidden_.clear();
}

void Links::clear(LinkKind kind, Trace trace) {
  table(kind).erase_if(trace, [&](const Entry& entry) {
    if (!is_lost(entry.target, trace)) return false;
    if (!was_freed(entry.key)) entry.key.store(0);
    return true;
  });
}

void Links::end_trace(Trace trace) {
  for (Registry<Entry>& each : tables_) {
    each.erase_if(trace, [&](const Entry& entry) {
      const Slot holder = heap.find(entry.key);
      return holder.in_use() ? dead_after(trace).matches(*holder.state) : heap.contains(entry.key);
    });
    each.age(trace);
  }
  if (trace == Trace::young || !has_had_links_) return;
  filter_.clear();
  for (const Registry<Entry>& each : tables_) each.for_each(trace, [&](const Entry& entry) { filter_.add(entry.key); });
}

}  // namespace gleaner::libgc
