#include "libgc/finalizers.hpp"

namespace gleaner::libgc {
namespace {

constexpr unsigned bit_for(Order order) { return 1U << static_cast<unsigned>(order); }

/// An object that a C++ destructor may yet use does not count as dead.
bool is_dead(Address object, Trace trace) { return matches(dead_after(trace), object); }

}  // namespace

Finalizer Finalizers::set(Address object, Finalizer finalizer, Order order) {
  Finalizer previous{};
  if (const Entry* entry = entries_.find(object)) {
    previous = entry->finalizer;
    entries_.erase(object);
  }
  if (finalizer.run != nullptr) {
    entries_.insert({object, finalizer, order});
    filter_.add(object);
    orders_used_ |= bit_for(order);
  }
  return previous;
}

void Finalizers::for_each_root(Trace trace, FunctionRef<void(Address)> visit) const {
  entries_.for_each(trace, [&](const Entry& entry) {
    if (heap.contains(entry.other())) visit(entry.other());
  });
  for (const Finalization& waiting : queue_.span().subspan(queue_head_)) {
    visit(Address::of(waiting.object));
    visit(Address::of(waiting.finalizer.data));
  }
}

// The objects are traced one at a time, to see which of them reach themselves.
void Finalizers::mark_in_order(ClientTrace& tracing) {
  const Trace trace = tracing.trace();
  entries_.for_each(trace, [&](const Entry& entry) {
    const Slot slot = entry.order != Order::none ? heap.find(entry.key) : Slot{};
    if (!slot || !dead_after(trace).matches(*slot.state) || !tracing.may_have_unmarked_children(slot)) return;
    tracing.run([&] { tracing.mark_children(slot, entry.order == Order::ignore_self); });
    if (!dead_after(trace).matches(*slot.state)) client.connection().finalization_cycle = ~entry.key.value();
  });
}

void Finalizers::take_dead(ClientTrace& tracing, bool of_unreachable_order) {
  const Trace trace = tracing.trace();
  const std::size_t before = found_.size();
  entries_.erase_if(trace, [&](const Entry& entry) {
    if ((entry.order == Order::unreachable) != of_unreachable_order || !is_dead(entry.key, trace)) return false;
    found_.push_back({entry.key.as(), entry.finalizer});
    return true;
  });
  if (found_.size() == before) return;
  tracing.run([&] {
    for (const Finalization& each : found_.span().subspan(before)) tracing.mark(Address::of(each.object));
  });
}

void Finalizers::find_dead(ClientTrace& tracing) {
  if ((orders_used_ & ~bit_for(Order::none)) != 0) mark_in_order(tracing);
  take_dead(tracing, false);
  if ((orders_used_ & bit_for(Order::unreachable)) != 0) take_dead(tracing, true);
  entries_.age(tracing.trace());
  if (tracing.trace() == Trace::young || orders_used_ == 0) return;
  filter_.clear();
  entries_.for_each(Trace::whole, [&](const Entry& entry) { filter_.add(entry.key); });
}

void Finalizers::publish() {
  if (found_.empty()) return;
  for (const Finalization& each : found_) client.hooks().on_finalizable(each.object);
  const TablesLocked locked;
  queue_.empty() ? queue_.swap(found_) : queue_.append(found_.span());
  found_.clear();
  publish_queue_length();
  client.ask_for_attention();
}

bool Finalizers::take(Finalization& next) {
  if (queue_head_ == queue_.size()) return false;
  next = queue_[queue_head_++];
  if (2 * queue_head_ >= queue_.size()) {
    queue_.set_end(std::copy(queue_.begin() + queue_head_, queue_.end(), queue_.begin()));
    queue_head_ = 0;
  }
  publish_queue_length();
  return true;
}

bool Finalizers::queue_all() {
  const bool any = entries_.size() != 0;
  entries_.erase_if(Trace::whole, [&](const Entry& entry) {
    queue_.push_back({entry.key.as(), entry.finalizer});
    return true;
  });
  publish_queue_length();
  return any;
}

// Whoever sees the count fall must also see the taker in Connection::finalizing_threads, so this releases.
void Finalizers::publish_queue_length() const {
  client.connection().finalizations_ready.store(queue_.size() - queue_head_, std::memory_order_release);
}

}  // namespace gleaner::libgc
